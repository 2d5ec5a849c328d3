"""An openai-agents loop, which knows nothing of tokenglass. With `swapped`, two tools trade their descriptions.

OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=unused python examples/agent.py [swapped]
"""

import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)  # or the library sends its own traces to OpenAI
descriptions = ["Get the current temperature in a city.", "Get the number of people who live in a city."]
if "swapped" in sys.argv:
    descriptions.reverse()


@function_tool(description_override=descriptions[0])
def lookup_a(city: str) -> str:
    return "17"


@function_tool(description_override=descriptions[1])
def lookup_b(city: str) -> str:
    return "709000"


agent = Agent(name="Guide", instructions="Use a tool, then answer in one sentence.", tools=[lookup_a, lookup_b])
print(Runner.run_sync(agent, "How many people live in Oslo?").final_output)
