"""A call goes round: the model asks for a figure that it cannot know, a function gives it, and the answer uses it.

python examples/tool_loop.py [MODEL]
"""

import sys

import tokenglass as tg


def tide_height(port: str) -> str:
    """Today's height of high tide at a port."""
    return {"Oban": "3.7 metres", "Dover": "6.2 metres"}[port]


model = tg.load(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-1.7B-Instruct")
toolbox = tg.Toolbox([tide_height])
messages = [{"role": "user", "content": "How high is the tide at Oban today?"}]
turn = toolbox.turn()
while True:
    run = model.chat(messages, tools=toolbox.schemas, tool_choice=turn.tool_choice, temperature=0, max_tokens=80)
    for part in run.prompt.left_out:
        print(f"left out: {part.source} {part.name} ({part.reason})")
    print(f"model: {run.text!r}")
    messages.append(tg.reply_message(run))
    if not (results := turn.answer(run)):
        break
    for result in results:
        print(f"tool ({result.outcome}): {result.text}")
        messages.append(result.message)
sys.exit(0 if "3.7" in run.text else "The answer does not use the result.")
