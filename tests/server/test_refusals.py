import json

import openai
import pytest

from tokenglass.server.options import BODY_LIMIT

CHAT, HELLO = "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
IMAGE = {"type": "image_url", "image_url": {"url": "cat.png"}}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"mirostat": 2}, "mirostat"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"echo": True}, "echo"),
        ({"best_of": 3}, "best_of"),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, IMAGE]}]}, "messages[0].content[1]"),
    ],
)
def test_an_unsupported_setting_is_refused_by_name(site, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        site.chat("Hi", extra_body=fields)
    assert (caught.value.code, caught.value.param) == ("unsupported_parameter", param)
    assert param in caught.value.body["message"]


def test_settings_that_do_nothing_and_unknown_fields_are_noted(site):
    unknown = {"typical_p": 1.0, "user": "u1", "colour\r\nSet-Cookie: é": 1, "stream_options": {"shape": "round"}}
    for stream in (False, True):
        response = site.client.chat.completions.with_raw_response.create(
            **HELLO, model="gpt-4o", stream=stream, extra_body=unknown
        )
        response.http_response.read()
        assert response.headers["x-tokenglass-ignored"] == (
            "typical_p, colour%5Cr%0ASet-Cookie%3A%20%C3%A9, stream_options.shape"
        )
        run = site.store.get(response.request_id)
        fields, model = run.notices
        assert "typical_p, colour" in fields and "gpt-4o" in model
        assert run.request.tags == {"user": "u1"}
    assert "x-tokenglass-ignored" not in site.http.post(site.url + CHAT, json=HELLO).headers
    flood = site.http.post(site.url + CHAT, json=HELLO | {f"{n}{'é' * 500}": 1 for n in range(300)})
    assert flood.status_code == 200 and len(flood.headers["x-tokenglass-ignored"]) < 2000


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": None}, "messages", "lacks messages"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "king", "content": "Hi"}]}, "messages[0].role", "'assistant'"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content", "Give a string"),
        ({"messages": [{"role": "user"}]}, None, "no text"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, ..., "nicode"),
        ({"\ud800": 1}, ..., "nicode"),
        ({"temperature": -1}, "temperature", "from 0"),
        ({"temperature": "1"}, "temperature", "number"),
        ({"temperature": 10**400}, "temperature", "number"),
        ({"seed": 2**70}, "seed", "whole number"),
        ({"max_completion_tokens": -2}, "max_completion_tokens", "from 0"),
        ({"n": 129}, "n", "128"),
        ({"n": True}, "n", "integer"),
        ({"stop": [1]}, "stop", "list of strings"),
        ({"stop": ["a"] * 65}, "stop", "64"),
        ({"logit_bias": {"the": 1}}, "logit_bias", "whole number"),
        ({"logit_bias": {"1" * 5000: 1}}, "logit_bias", "whole number"),
        ({"logit_bias": {"111111111111x": 1}}, "logit_bias", "whole number"),
        ({"logit_bias": {"9999": 1}}, None, "out of range"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "add_generation_prompt", "one of them"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "20"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema", "takes json_schema"),
        ({"tool_choice": "required"}, None, "tool"),
        ({"overflow": "forget"}, "overflow", "trim"),
    ],
)
def test_a_bad_field_is_named(site, fields, param, words):
    status, answer = site.post(CHAT, HELLO | fields)
    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert param in (..., answer["error"]["param"])
    assert words in answer["error"]["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "line 1"),
        (b'{"prompt": "a"', "column 15"),
        (b"[1]", "braces"),
        (b'{"prompt": "\xff"}', "byte 12"),
        (b'{"prompt": "a", "temperature": NaN}', "temperature is not a finite number, and JSON has no NaN"),
        (b'{"seed": ' + b"1" * 5000 + b"}", "digits"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "64 levels"),
        (b'{"a":' + b"[" * 200_000, "64 levels"),
        ({"prompt": ""}, "empty"),
        ({"prompt": []}, "empty"),
        ({"prompt": [1, "a"]}, "list of token ids"),
        ({"prompt": [264]}, "out of range"),
        ({"prompt": [5] * 401}, "maximum context length is 400 tokens. The prompt has 401"),
        ({"prompt": "word " * 1_000_000}, "maximum context length is 400 tokens. The prompt has at least"),
        ({"prompt": ["a"] * 65, "n": 2}, "limit is 128"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_explained(site, body, words):
    status, answer = site.post("/v1/completions", body)
    assert status == 400
    assert words in answer["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_as_an_editor_saved_it(site, encoding):
    body = json.dumps({"prompt": "café", "max_tokens": 0, "echo": True}, indent=1, ensure_ascii=False)
    assert site.post("/v1/completions", body.replace("\n", "\r\n").encode(encoding))[1]["choices"][0]["text"] == "café"


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(site):
    for content in (b" " * (BODY_LIMIT + 1), (b" " * (1 << 20) for _ in range(9))):
        response = site.http.post(site.url + CHAT, content=content)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")


def test_an_echo_that_would_fill_the_memory_is_refused(saying):
    status, answer = saying("a").post("/v1/completions", {"prompt": [1] * 2000, "n": 128, "echo": True, "logprobs": 20})
    assert (status, answer["error"]["param"]) == (400, "echo")


def test_a_wrong_route_or_method_gets_the_same_shape(site):
    assert "ends in /v1" in site.post("/chat/completions", HELLO)[1]["error"]["message"]
    response = site.http.get(site.url + CHAT)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")
    assert response.json()["error"]["type"] == "invalid_request_error"
