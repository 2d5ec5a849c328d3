"""Six client libraries, given nothing but the address: straight to the server, and through the recording proxy."""

import asyncio
import json
import os
from contextlib import ExitStack

import pydantic
import pytest
import talker
from embedders import encoder

import tokenglass as tg
from tokenglass.inspect.timeline import timeline_of
from tokenglass.runs.store import Store
from tokenglass.server.app import create_app
from tokenglass.server.catalog import plan_catalog
from tokenglass.server.proxy.router import upstream_router
from tokenglass.server.running import in_background

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated", "ignore:Cannot use method='json_schema'")

HELLO, PLACE = "Well met.", '{"port": "Oban"}'
ASK = {name: [{"role": "user", "content": name}] for name in ("Hi.", "Tide?", "Where?")}
RULES = [
    talker.answer("Hi.", "Well "),
    {"after": "Well ", "next": {"met.": 1}},
    talker.answer("Where?", talker.CALL.replace("tide", "final_result"), "final_result"),
    talker.answer("Where?", talker.CALL.replace("tide", "Place"), '"name": "Place"'),
    talker.answer("Where?", PLACE),
    talker.answer("</tool_response>", "High.", "4.2 metres"),
]


class Place(pydantic.BaseModel):
    port: str


def tide(port: str) -> str:
    """The height of the tide.

    Args:
        port: The name of a port.
    """
    return {"Oban": "4.2 metres"}[port]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="module")
def server(opening, tmp_path_factory, embedder):
    models = [str(talker.save(tmp_path_factory.mktemp("talker") / "talker.json", RULES)), str(embedder)]
    with opening(plan_catalog(models, (), {"threads": 1}, None, None, 0)) as site:
        yield site


@pytest.fixture(autouse=True, params=["served", "proxied"])
def recorded(request, server, monkeypatch):
    """Point each library at the server by its own variable, with its telemetry off. Gives the store that records."""
    with ExitStack() as stack:
        url, store = server.url, server.store
        if request.param == "proxied":
            proxy = create_app(None, store=(store := Store()), routers=[upstream_router(f"{url}/v1")])
            url = stack.enter_context(in_background(proxy))
        for name in [name for name in os.environ if name.startswith(("LANGSMITH", "LANGCHAIN", "LOGFIRE"))]:
            monkeypatch.delenv(name)
        addresses = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "OLLAMA_HOST": url}
        others = {"OPENAI_API_KEY": "unused", "ANTHROPIC_API_KEY": "unused", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        for name, value in (addresses | others | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        yield store


def check_the_loop(store):
    """The last two requests were recorded as one trace: a call, and an answer from its result."""
    last = store.get(store.runs()[0].id)
    requests = timeline_of(last, store.trace_members(last.id), store, 10).requests
    events = [(event.kind, event.text) for request in requests for event in request.events]
    assert events == [("user", "Tide?"), ("call", PLACE), ("result", "4.2 metres"), ("reply", "High.")]


def test_openai_chat(recorded):
    import openai

    with openai.OpenAI() as client:
        chat = client.chat.completions
        assert chat.create(model="gpt-5", messages=ASK["Hi."]).choices[0].message.content == HELLO
        chunks = chat.create(model="gpt-5", messages=ASK["Hi."], stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == HELLO
        place = chat.parse(model="gpt-5", messages=ASK["Where?"], response_format=Place)
        assert place.choices[0].message.parsed == Place(port="Oban")
        asking = {"model": "gpt-5", "tools": [openai.pydantic_function_tool(Place, name="tide")]}
        (call,) = (message := chat.create(messages=ASK["Tide?"], **asking).choices[0].message).tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": tide(**json.loads(call.function.arguments))}
        assert chat.create(messages=[*ASK["Tide?"], message, result], **asking).choices[0].message.content == "High."
    check_the_loop(recorded)


def test_openai_responses(recorded):
    import openai

    with openai.OpenAI() as client:
        assert client.responses.create(model="gpt-5", input="Hi.").output_text == HELLO
        with client.responses.stream(model="gpt-5", input="Hi.") as stream:
            assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == HELLO
            assert stream.get_final_response().output_text == HELLO
        place = client.responses.parse(model="gpt-5", input="Where?", text_format=Place)
        assert place.output_parsed == Place(port="Oban")
        asking = {"model": "gpt-5", "tools": [openai.pydantic_function_tool(Place, name="tide")]}
        (call,) = (first := client.responses.parse(input="Tide?", **asking)).output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": tide(call.parsed_arguments.port)}
        assert client.responses.parse(input=[result], previous_response_id=first.id, **asking).output_text == "High."
    check_the_loop(recorded)


def test_openai_agents(recorded):
    import agents
    import openai

    async def run():
        async with openai.AsyncOpenAI() as client:  # the library's own would keep the address of an earlier test
            agents.set_default_openai_client(client, use_for_tracing=False)
            agent = agents.Agent(name="Pilot", instructions="Be brief.")
            assert (await agents.Runner.run(agent, "Hi.")).final_output == HELLO
            assert (await agents.Runner.run(agent.clone(output_type=Place), "Where?")).final_output.port == "Oban"
            agent = agent.clone(tools=[agents.function_tool(tide)])
            assert (await agents.Runner.run(agent, "Tide?")).final_output == "High."
            streamed = agents.Runner.run_streamed(agent, "Tide?")
            raw = [event.data async for event in streamed.stream_events() if event.type == "raw_response_event"]
            assert [event.delta for event in raw if event.type == "response.output_text.delta"] == ["High."]

    asyncio.run(run())
    check_the_loop(recorded)


@pytest.mark.parametrize("model", ["openai:gpt-5", "openai-chat:gpt-5", "anthropic:claude-sonnet-4-5"])
def test_pydantic_ai(recorded, model):
    from pydantic_ai import Agent

    async def run():
        async with Agent(model, instructions="Be brief.") as agent:
            assert (await agent.run("Hi.")).output == HELLO
            async with agent.run_stream("Hi.") as stream:
                assert "".join([piece async for piece in stream.stream_text(delta=True)]) == HELLO
            assert (await agent.run("Where?", output_type=Place)).output == Place(port="Oban")
        async with Agent(model, tools=[tide]) as agent:
            assert (await agent.run("Tide?")).output == "High."

    asyncio.run(run())
    check_the_loop(recorded)


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}])
def test_langchain(recorded, options):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(**options)
    assert model.invoke("Hi.").text == "".join(chunk.text for chunk in model.stream("Hi.")) == HELLO
    assert model.with_structured_output(Place).invoke("Where?") == Place(port="Oban")
    model = model.bind_tools([wrapped := tool(tide)])
    (call,) = (message := model.invoke("Tide?")).tool_calls
    assert model.invoke([*ASK["Tide?"], message, wrapped.invoke(call)]).text == "High."
    check_the_loop(recorded)


def test_anthropic(recorded):
    import anthropic

    with anthropic.Anthropic() as client:
        asking = {"model": "claude-opus-4-6", "max_tokens": 1024}
        assert client.messages.create(messages=ASK["Hi."], **asking).content[0].text == HELLO
        with client.messages.stream(messages=ASK["Hi."], **asking) as stream:
            assert "".join(stream.text_stream) == stream.get_final_text() == HELLO
        place = client.messages.parse(messages=ASK["Where?"], output_format=Place, **asking)
        assert place.parsed_output == Place(port="Oban")
        for streamed in (False, True):
            tools = [anthropic.beta_tool(tide)]
            loop = client.beta.messages.tool_runner(messages=ASK["Tide?"], tools=tools, stream=streamed, **asking)
            assert loop.until_done().content[0].text == "High."
    check_the_loop(recorded)


def test_ollama(recorded):
    import ollama

    with ollama.Client() as client:
        assert client.chat("llama3.2", ASK["Hi."]).message.content == client.generate("x", "Hi.").response == HELLO
        assert "".join(part.message.content for part in client.chat("llama3.2", ASK["Hi."], stream=True)) == HELLO
        assert "".join(part.response for part in client.generate("llama3.2", "Hi.", stream=True)) == HELLO
        place = client.chat("llama3.2", ASK["Where?"], format=Place.model_json_schema()).message.content
        assert Place.model_validate_json(place) == Place(port="Oban")
        (call,) = (message := client.chat("llama3.2", ASK["Tide?"], tools=[tide]).message).tool_calls
        result = {"role": "tool", "tool_name": call.function.name, "content": tide(**call.function.arguments)}
        assert client.chat("llama3.2", [*ASK["Tide?"], message, result], tools=[tide]).message.content == "High."
    check_the_loop(recorded)


def test_three_clients_get_the_embedders_own_vectors(embedder):
    import ollama
    import openai
    from langchain_openai import OpenAIEmbeddings

    texts = ["The cat sat.", "Rain in the hills"]
    expected = tg.load(embedder).embed(texts).vectors.tolist()
    with openai.OpenAI() as client, ollama.Client() as other:
        listed = client.embeddings.create(model="text-embedding-3-small", input=texts)
        assert [one.embedding for one in listed.data] == expected
        assert other.embed("nomic-embed-text", texts).embeddings == expected
    assert OpenAIEmbeddings(check_embedding_ctx_length=False).embed_documents(texts) == expected
