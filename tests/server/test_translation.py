"""Fields and values that clients send by default."""

import pytest
import tiny

from tokenglass.text.reasoning import reasoning_variables

CHAT, HELLO = "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
TOOLS = [{"type": "function", "function": {"name": name, "strict": True}} for name in ("tide", "moon", "wind")]
SWITCH = "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}"


def run_for(site, **fields):
    status, answer = site.post(CHAT, HELLO | fields)
    assert status == 200, answer
    return site.store.get(answer["id"])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"reasoning_effort": "none", "verbosity": "low"}, "reasoning_effort, verbosity"),
        ({"reasoning": {"effort": "high", "summary": "auto"}}, "reasoning.effort, reasoning.summary"),
        ({"thinking": {"type": "disabled"}, "think": False}, "thinking.type, think"),
        ({"function_call": "auto", "n_predict": -1}, "function_call, n_predict"),
        ({"add_special_tokens": False}, "add_special_tokens"),
    ],
)
def test_what_the_model_cannot_honour_is_announced(site, fields, named):
    response = site.http.post(site.url + CHAT, json=HELLO | fields)
    assert response.headers["x-tokenglass-ignored"] == named
    assert response.json()["tokenglass"]["notices"] == [f"These fields of the request have no effect here: {named}."]


def test_reasoning_is_switched_where_the_template_has_a_switch(saying):
    site = saying("a", chat_template=tiny.CHATML + SWITCH + ">")
    for fields in ({"reasoning_effort": "none"}, {"reasoning": {"enabled": False}}, {"thinking": {"type": "disabled"}}):
        run = run_for(site, **fields, think=False)
        assert (run.prompt.text.endswith("<think></think>>"), run.notices) == (True, ())
    run = run_for(site, reasoning_effort="low")
    assert "<think>" not in run.prompt.text and "has no levels" in run.notices[0]
    run = run_for(site, reasoning_effort="none", chat_template_kwargs={"enable_thinking": True})
    assert "<think>" not in run.prompt.text and "no effect here: reasoning_effort" in run.notices[0]


@pytest.mark.parametrize(
    ("template", "effort", "variables"),
    [
        ("{% if not thinking is defined %}{% set thinking = false %}{% endif %}", "high", {"thinking": True}),
        ("{%- if thinking -%}", "none", {"thinking": False}),
        ("Reasoning: {{ reasoning_effort }}{% if message.thinking %}", "low", {"reasoning_effort": "low"}),
        ("Reasoning: {{ reasoning_effort }}", "none", {}),
        ("{% set thinking = message.reasoning %}{% if thinking %}", "none", {}),
        ("Answer without or thinking aloud.", True, {}),
    ],
)
def test_each_template_gets_the_variable_that_it_reads(template, effort, variables):
    assert reasoning_variables(template, effort)[0] == variables


def test_minus_one_lifts_any_limit_on_tokens(serving, table):
    site = serving(table([{"next": {"la": 1}}], context=40))
    answer = site.complete("la", max_tokens=-1)
    assert (answer.usage.completion_tokens, site.store.get(answer.id).stop_reason) == (40, "max_tokens")
    assert run_for(site, max_completion_tokens=-1).usage.completion_tokens > 1


@pytest.mark.parametrize(("stop", "kept"), [("", ()), ([""], ()), (["", "END"], ("END",))])
def test_an_empty_stop_string_is_announced(site, stop, kept):
    run = run_for(site, stop=stop)
    assert (run.settings.stop, run.notices) == (kept, ("An empty stop string has no effect.",))


def test_allowed_tools_narrows_the_tools(saying):
    site = saying("a")

    def allowing(mode, *names):
        listed = [{"type": "function", "function": {"name": name}} for name in names]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": listed}}

    run = run_for(site, tools=TOOLS, tool_choice=allowing("required", "moon"))
    assert (run.request.tools, run.request.tool_choice) == ((TOOLS[1],), "required")
    assert "By allowed_tools, the model was not shown tide, wind." in run.notices
    assert run_for(site, tools=TOOLS, tool_choice=allowing("auto")).request.tools == ()
    assert run_for(site, tools=TOOLS, tool_choice="any").request.tool_choice == "required"
    for choice, words in ((allowing("auto", "sun"), "'sun'"), (allowing("always", "moon"), "needs a mode")):
        status, answer = site.post(CHAT, HELLO | {"tools": TOOLS, "tool_choice": choice})
        assert (status, answer["error"]["param"], words in answer["error"]["message"]) == (400, "tool_choice", True)


@pytest.mark.parametrize("given", [{}, {"strict": False}, {"strict": True}])
def test_strict_reaches_the_request(site, given):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "boolean"}, **given}}
    raw = site.complete("a", max_tokens=1, extra_body={"response_format": wanted})
    for run in (run_for(site, response_format=wanted), site.store.get(raw.id)):
        assert run.request.strict == given.get("strict", False)


def test_messages_are_handed_on_whole(site, llama):
    parts = [{"type": "text", "text": text} for text in ("Limit 200", "600 is the budget")]
    messages = [
        {"role": "user", "content": "Hi", "name": "Ada"},
        {"role": "assistant", "content": None},
        {"role": "user", "content": parts},
    ]
    assert run_for(site, messages=messages).request.messages == llama.request(messages).messages
    assert "not 'User'" in site.post(CHAT, {"messages": [{"role": "User", "content": "Hi"}]})[1]["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_fails_midway_is_the_clients_error(site, monkeypatch, stream):
    monkeypatch.setattr("tokenglass.sampling.mask.Mask.failure", "It is too costly.")
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "boolean"}}}
    response = site.http.post(site.url + CHAT, json=HELLO | {"response_format": wanted, "stream": stream})
    assert response.status_code == (200 if stream else 400)
    assert all(word in response.text for word in ("invalid_request_error", "schema_failed", "boolean", "too costly"))
