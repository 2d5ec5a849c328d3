"""What holds in every API alike. The official clients' own types read the responses."""

import json

import anthropic
import ollama
import openai
import pydantic
import pytest
import talker
import tiny

import tokenglass as tg
from tokenglass.runs.store import Store
from tokenglass.server.app import create_app
from tokenglass.server.options import BODY_LIMIT
from tokenglass.server.proxy.router import upstream_router
from tokenglass.server.running import in_background

CHAT, RESPONSES, MESSAGES, OLLAMA = PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "The height of the tide."}
FUNCTION = {"type": "function", "function": TIDE | {"parameters": SCHEMA}}
SYSTEM, QUESTION = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tide?"}
ARGUMENTS = {"port": "Oban"}
LOOP = {
    CHAT: {
        "messages": [
            *(SYSTEM, QUESTION),
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"port":"Oban"}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "a", "content": "4.2 metres"},
        ],
        "tools": [FUNCTION],
        "max_tokens": 6,
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            QUESTION,
            {"type": "function_call", "call_id": "b", "name": "tide", "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call_output", "call_id": "b", "output": "4.2 metres"},
        ],
        "tools": [{"type": "function", **TIDE, "parameters": SCHEMA}],
        "max_output_tokens": 6,
    },
    MESSAGES: {
        "system": "Be brief.",
        "messages": [
            QUESTION,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "tide", "input": ARGUMENTS}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "4.2 metres"}]},
        ],
        "tools": [TIDE | {"input_schema": SCHEMA}],
        "max_tokens": 6,
    },
    OLLAMA: {
        "messages": [
            *(SYSTEM, QUESTION),
            {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": ARGUMENTS}}]},
            {"role": "tool", "tool_name": "tide", "content": "4.2 metres"},
        ],
        "tools": [FUNCTION],
        "options": {"num_predict": 6},
    },
}
WHOLE = {
    CHAT: openai.types.chat.ChatCompletion,
    RESPONSES: openai.types.responses.Response,
    MESSAGES: anthropic.types.Message,
    OLLAMA: ollama.ChatResponse,
}
EVENT = {
    CHAT: openai.types.chat.ChatCompletionChunk,
    RESPONSES: openai.types.responses.ResponseStreamEvent,
    MESSAGES: anthropic.types.RawMessageStreamEvent,
    OLLAMA: ollama.ChatResponse,
}
REASONING = {
    CHAT: ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
    RESPONSES: ({"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "none"}}),
    MESSAGES: ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"thinking": {"type": "disabled"}}),
    OLLAMA: ({"think": True}, {"think": False}),
}
each_api = pytest.mark.parametrize("path", PATHS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def asking(path, text="Hi.", **more):
    return {"input" if path == RESPONSES else "messages": [{"role": "user", "content": text}], "stream": False} | more


def events_of(response):
    lines = (line.removeprefix("data: ") for line in response.text.split("\n"))
    return [json.loads(line) for line in lines if line.startswith("{")]


def ask(site, path, body, **options):
    """Return the run that a response names, once the client's types have taken all of the response."""
    response = site.http.post(site.url + path, json=body, **options)
    assert response.status_code == 200, response.text
    for event in events_of(response):
        pydantic.TypeAdapter((EVENT if body["stream"] else WHOLE)[path]).validate_python(event)
    return site.store.get(response.headers["x-tokenglass-run"])


def told(path, response):
    """Return an error's message, from the place where that API has it."""
    error = response.json()
    if path == MESSAGES:
        return anthropic.types.ErrorResponse.model_validate(error).error.message
    return error["error"] if path == OLLAMA else openai.types.ErrorObject.model_validate(error["error"]).message


@pytest.fixture(scope="module")
def talking(opening, tmp_path_factory):
    model = tg.load(talker.save(tmp_path_factory.mktemp("talker") / "talker.json"))
    with opening(model, tags={"build": "7"}, defaults={"temperature": 0}) as site:
        yield site


def test_a_conversation_with_a_tool_call_has_one_digest_in_every_api(serving, tmp_path):
    model = tg.load(tiny.llama(tmp_path, max_position_embeddings=2000), threads=1)
    site = serving(model, defaults={"temperature": 0})
    runs = [ask(site, path, body | {"stream": stream}) for path, body in LOOP.items() for stream in (False, True)]
    direct = model.chat(LOOP[CHAT]["messages"], tools=[FUNCTION], temperature=0, max_tokens=6)
    assert {(run.prompt.text, run.digest) for run in runs} == {(direct.prompt.text, direct.digest)}
    assert "4.2 metres" in direct.prompt.text and all(tg.replay(run) for run in runs)


@each_api
@streamed_or_not
def test_a_call_is_the_same_run_in_every_api_and_through_the_proxy(talking, path, stream):
    body = asking(path, "Tide?", stream=stream, tools=LOOP[path]["tools"])
    body |= {"stream_options": {"include_usage": True}} if stream and path == CHAT else {}
    run, first = ask(talking, path, body), ask(talking, CHAT, asking(CHAT, "Tide?", tools=[FUNCTION]))
    assert (run.digest, json.loads(run.reply.tool_calls[0].arguments)) == (first.digest, ARGUMENTS)

    with in_background(create_app(None, routers=[upstream_router(f"{talking.url}/v1")])) as url:
        passed = talking.http.post(url + path, json=body)
    observed = Store().get(passed.headers["x-tokenglass-run"])
    assert [(call.name, json.loads(call.arguments)) for call in observed.reply.tool_calls] == [("tide", ARGUMENTS)]
    assert (observed.request.messages, observed.request.tools) == (run.request.messages, run.request.tools)
    counts = [(one.usage.prompt_tokens, one.usage.completion_tokens) for one in (run, observed)]
    assert counts[0] == counts[1] and tg.replay(observed)

    with in_background(create_app(None, routers=[upstream_router(f"{talking.url}/v1", offline=True)])) as url:
        again = talking.http.post(url + path, json=body)
    kinds = [response.headers["content-type"].split(";")[0] for response in (passed, again)]
    assert (again.content, kinds[0]) == (passed.content, kinds[1])


@each_api
@streamed_or_not
def test_a_response_names_its_run_which_has_the_tags_and_the_trace(talking, path, stream):
    user = {CHAT: {"user": "u1"}, RESPONSES: {"user": "u1"}, MESSAGES: {"metadata": {"user_id": "u1"}}}.get(path, {})
    headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    response = talking.http.post(talking.url + path, json=asking(path, stream=stream, **user), headers=headers)
    run, first = talking.store.get(response.headers["x-tokenglass-run"]), events_of(response)[0]
    assert (run.text, run.request.trace) == ("Fine.", TRACE)
    assert run.request.tags == {"build": "7"} | ({"user": "u1"} if user else {})
    if path == OLLAMA:
        assert events_of(response)[-1]["run_id"] == run.id
    else:
        name = (first.get("response") or first.get("message", first))["id"]
        assert name.endswith(run.id) and talking.store.get(name).id == run.id


@each_api
def test_each_guard_holds_and_is_worded_as_the_client_expects(serving, tmp_path, path):
    site = serving(tg.load(talker.save(tmp_path / "talker.json", context=64)), api_key="sesame")
    key = {"x-api-key": "sesame"} if path == MESSAGES else {"authorization": "Bearer sesame"}
    cases = [
        (401, "API key", {}, json.dumps(asking(path))),
        (403, "--allow-host", key | {"host": "elsewhere.test"}, json.dumps(asking(path))),
        (403, "--allow-origin", key | {"origin": "http://elsewhere.test"}, json.dumps(asking(path))),
        (413, "MiB", key, b" " * (BODY_LIMIT + 1)),
        (400, "JSON", key, "{"),
        (400, "64 tokens", key, json.dumps(asking(path, "Hi. " * 100))),
    ]
    for status, words, headers, content in cases:
        response = site.http.post(site.url + path, content=content, headers=headers)
        assert (response.status_code, words in told(path, response)) == (status, True), response.text
    assert ask(site, path, asking(path), headers=key).text == "Fine."


@each_api
def test_a_full_queue_is_a_429_and_a_client_that_leaves_cancels_its_run(gated, path):
    site, gate = gated(max_queue=1)
    first = site.begin(path, **asking(path, stream=True))
    site.until(lambda: gate.passes)
    refused = site.http.post(site.url + path, json=asking(path))
    assert (refused.status_code, "--max-queue" in told(path, refused)) == (429, True)
    first.close()
    site.until(lambda: site.service.queued == 0 or gate.let(1))
    site.until(site.store.runs)
    assert site.store.get("last").stop_reason == "cancelled"


@each_api
def test_an_image_is_refused_by_name_and_an_unknown_field_is_named(talking, path):
    kind = {CHAT: "image_url", RESPONSES: "input_image"}.get(path, "image")
    body = asking(path, [{"type": kind}])
    if path == OLLAMA:
        body = {"messages": [{"role": "user", "content": "See.", "images": ["AAAA"]}]}
    refused = talking.http.post(talking.url + path, json=body)
    assert (refused.status_code, f"'{kind}'" in told(path, refused)) == (400, True)
    response = talking.http.post(talking.url + path, json=asking(path, novel=1))
    assert response.headers["x-tokenglass-ignored"] == "novel"
    assert "novel" in talking.store.get("last").notices[0] and "novel" in response.json()["tokenglass"]["notices"][0]


@each_api
@pytest.mark.parametrize("default", [None, False, True])
def test_the_reasoning_setting_reaches_the_template_and_wins_over_the_servers(serving, tmp_path, path, default):
    template = "{{ messages[0].content }} {{ enable_thinking | default('unset') }}>"
    site = serving(tg.load(tiny.scripted(tmp_path / "s.json", ["a"], chat_template=template)), think=default)
    prompts = [ask(site, path, asking(path, **fields)).prompt.text for fields in (*REASONING[path], {})]
    assert prompts == ["Hi. True>", "Hi. False>", f"Hi. {'unset' if default is None else default}>"]


@pytest.mark.parametrize("path", ["/v1/v1/messages", "/chat/completions", "/v1/audio/speech", "/api/create"])
def test_an_unknown_route_is_named_with_those_that_are_served(talking, path):
    response = talking.http.post(talking.url + path, json={})
    message = told(OLLAMA if path.startswith("/api") else CHAT, response)
    assert response.status_code == 404 and all(name in message for name in (repr(path), *PATHS))
