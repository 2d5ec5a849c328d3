from contextlib import ExitStack

import anthropic
import pytest
import talker

import tokenglass as tg

TIDE = [{"role": "user", "content": "Tide?"}]
ASKING = {"model": "any", "max_tokens": 50}
THOUGHT = ["<think>", "Low ", "water.", "</think>", "It is ", "out."]


@anthropic.beta_tool
def tide(port: str) -> str:
    """The height of the tide."""
    return "4.2 metres"


@pytest.fixture
def client_of():
    with ExitStack() as stack:
        yield lambda site: stack.enter_context(anthropic.Anthropic(base_url=site.url, api_key="none", max_retries=0))


def test_thinking_blocks_come_if_asked_for_and_can_be_sent_back(saying, client_of):
    messages = client_of(site := saying(*THOUGHT)).messages
    with messages.stream(messages=TIDE, thinking={"type": "adaptive"}, **ASKING) as stream:
        thinking, text = content = stream.get_final_message().content
    assert (thinking.thinking, text.text, bool(thinking.signature)) == ("Low water.", "It is out.", True)

    plain = messages.create(messages=[*TIDE, {"role": "assistant", "content": content}, *TIDE], **ASKING)
    assert site.store.get(plain.id).request.messages[1]["reasoning_content"] == "Low water."
    assert [block.text for block in plain.content] == ["It is out."]
    assert any("no thinking blocks" in notice for notice in plain.tokenglass["notices"])


def test_usage_counts_the_cache_apart_and_adds_up_to_the_count(site, client_of):
    messages, asking = client_of(site).messages, {"model": "any", "system": "Speak of the sea. " * 9, "messages": TIDE}
    counted = messages.count_tokens(**asking).input_tokens
    first = messages.create(max_tokens=1, **asking).usage
    with messages.stream(max_tokens=1, **asking) as stream:
        second = stream.get_final_message().usage
    assert [usage.input_tokens + usage.cache_read_input_tokens for usage in (first, second)] == [counted] * 2
    assert first.cache_read_input_tokens < counted / 2 < second.cache_read_input_tokens


def test_each_way_to_stop_has_its_reason(saying, client_of):
    messages = client_of(saying("a", "b", "c")).messages
    ends = [
        messages.create(messages=TIDE, **ASKING | more) for more in ({}, {"max_tokens": 2}, {"stop_sequences": ["c"]})
    ]
    found = [(one.content[0].text, one.stop_reason, one.stop_sequence) for one in ends]
    assert found == [("abc", "end_turn", None), ("ab", "max_tokens", None), ("ab", "stop_sequence", "c")]


@pytest.mark.parametrize("record", [True, False])
def test_a_thread_gives_the_prompt_of_the_whole_history_even_if_nothing_is_stored(serving, tmp_path, client_of, record):
    site = serving(tg.load(talker.save(tmp_path / "talker.json")), record=record, defaults={"temperature": 0})
    asking = ASKING | {"system": "Be brief.", "messages": TIDE, "tools": [tide]}
    runner = client_of(site).beta.messages.tool_runner
    threaded, whole = runner(**asking).until_done(), runner(**asking, thread=False).until_done()
    assert (threaded.content[0].text, threaded.stop_reason) == ("High.", "end_turn")
    sent = [one.usage.input_tokens + one.usage.cache_read_input_tokens for one in (threaded, whole)]
    assert (threaded.digest, sent[0]) == (whole.digest, sent[1])


def test_a_header_in_the_system_prompt_is_left_out_with_a_notice(site, client_of):
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1f3a;", "Be brief.")]
    run = site.store.get(client_of(site).messages.create(messages=TIDE, system=system, model="a", max_tokens=1).id)
    assert ("billing" in run.prompt.text, "Be brief." in run.prompt.text) == (False, True)
    assert any("billing" in notice for notice in run.notices)


def test_errors_have_the_words_that_clients_look_for(site, client_of):
    client = client_of(site)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(messages=[{"role": "user", "content": "x" * 1000}], **ASKING)
    with pytest.raises(anthropic.BadRequestError, match="'web_search_20250305'"):
        client.messages.create(messages=TIDE, tools=[{"type": "web_search_20250305", "name": "web_search"}], **ASKING)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        client.models.retrieve("other")
    assert [model.id for model in client.models.list()] == ["tiny"]
