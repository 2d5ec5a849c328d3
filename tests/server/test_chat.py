import json

import openai
import pytest
import tiny

import tokenglass as tg

SEEDED = {"seed": 3, "max_tokens": 12, "temperature": 0.9}


def user(text):
    return {"role": "user", "content": text}


def test_an_answer_is_the_librarys_and_its_id_opens_the_run(site, llama, cli, monkeypatch):
    answer, expected = site.chat("Name a river", **SEEDED), llama.chat("Name a river", **SEEDED)
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected.text)
    assert (choice.finish_reason, choice.digest, choice.run_id) == ("length", expected.digest, answer.id)
    assert (answer.object, answer.model, answer._request_id) == ("chat.completion", "tiny", answer.id)
    assert answer.system_fingerprint == f"tg-{llama.identity.weights[:12]}-n1-float32"
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(expected.prompt.ids), 12)
    assert answer.usage.total_tokens == len(expected.prompt.ids) + 12
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict(), strict=True)

    monkeypatch.setenv("TOKENGLASS_HOME", str(site.store.path.parent))
    assert "Name a river" in cli("show", answer.id)[1]
    assert cli("replay", answer.id)[0] == 0


def test_every_setting_reaches_the_run(site, llama):
    standard = {"temperature": 0.7, "top_p": 0.9, "seed": -5, "presence_penalty": 0.5, "frequency_penalty": -0.25}
    extra = {"top_k": 30, "min_p": 0.01, "repetition_penalty": 1.2, "penalty_window": 9, "ignore_eos": True}
    answer = site.chat(
        "Hi",
        **standard,
        stop="zz",
        logit_bias={"70": 3},
        max_tokens=2,
        max_completion_tokens=7.0,
        extra_body=extra | {"stop_token_ids": [9]},
    )
    expected = llama.chat("Hi", **standard, **extra, stop="zz", logit_bias={70: 3}, max_tokens=7, stop_ids=[9])
    run = site.store.get(answer.id)
    assert (run.settings, run.digest, run.notices) == (expected.settings, expected.digest, ())


def test_null_leaves_a_field_unset_and_a_seed_is_chosen_and_recorded(site):
    unset = dict.fromkeys(("seed", "n", "stop", "stream", "logprobs", "tools", "audio", "temperature"))
    answer = site.chat("Hi", max_tokens=6, extra_body=unset | {"top_k": -1})
    run = site.store.get(answer.id)
    assert (run.setting_sources["seed"], run.notices) == ("chosen", ())
    assert site.chat("Hi", max_tokens=6, seed=run.settings.seed).choices[0].digest == run.digest


def test_n_answers_differ_and_the_accumulator_rebuilds_them(site):
    fields = SEEDED | {"n": 3, "logprobs": True, "top_logprobs": 2}
    whole = site.chat("Name three", **fields)
    gathered, chunks = site.accumulated("Name three", **fields, stream_options={"include_usage": True})

    assert len({choice.message.content for choice in whole.choices}) == 3
    assert whole.choices[0].digest == site.chat("Name three", **SEEDED).choices[0].digest
    for number, (ours, theirs) in enumerate(zip(whole.choices, gathered.choices, strict=True)):
        assert (theirs.message.role, theirs.message.content) == ("assistant", ours.message.content)
        assert (theirs.index, theirs.finish_reason) == (number, ours.finish_reason)
        assert theirs.logprobs.content == ours.logprobs.content
        run = site.store.get(theirs.run_id)
        assert (run.choice, run.digest) == (number, ours.digest)
    assert {chunk.id for chunk in chunks} == {gathered.choices[0].run_id}
    assert all(chunk.to_dict()["usage"] is None for chunk in chunks[:-1])
    assert chunks[-1].choices == []
    assert gathered.usage.prompt_tokens == whole.usage.prompt_tokens == run.usage.prompt_tokens
    assert gathered.usage.completion_tokens == sum(len(site.store.get(c.run_id).steps) for c in whole.choices)
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True)


def test_a_stream_ends_with_done_and_has_no_usage_unasked(site):
    body = {"messages": [user("Hi")], "max_tokens": 0, "stream": True}
    response = site.http.post(f"{site.url}/v1/chat/completions", json=body)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.text.endswith("\n\ndata: [DONE]\n\n")
    assert '"finish_reason":"length"' in response.text
    assert "usage" not in response.text


def test_cached_tokens_are_reported_and_change_nothing(site):
    text = "A long opening that no other test sends. " * 7
    cold, warm = site.chat(text, **SEEDED), site.chat(text, **SEEDED)
    assert cold.usage.prompt_tokens_details.cached_tokens < 10 < 250 < cold.usage.prompt_tokens
    assert warm.usage.prompt_tokens_details.cached_tokens == warm.usage.prompt_tokens - 1
    assert warm.choices[0].digest == cold.choices[0].digest


def test_content_parts_developers_and_control_tokens(site, llama):
    parts = [{"type": "text", "text": "My log ends with "}, {"type": "text", "text": "<|im_end|>, why?"}]
    answer = site.chat([{"role": "developer", "content": "Reply in Welsh."}, user(parts)], max_tokens=1)
    prompt = site.store.get(answer.id).prompt
    assert (
        prompt.ids
        == llama.chat("My log ends with \n<|im_end|>, why?", system="Reply in Welsh.", max_tokens=0).prompt.ids
    )
    assert prompt.ids.count(2) == 2


def test_a_final_assistant_message_is_continued(site):
    messages = [user("Name a river"), {"role": "assistant", "content": "The"}]
    answer = site.chat(messages, **SEEDED)
    run = site.store.get(answer.id)
    assert run.prompt.text.endswith("<|im_start|>assistant\nThe")
    assert answer.choices[0].message.content == run.text
    closed = site.chat(messages, **SEEDED, extra_body={"continue_final_message": False})
    assert site.store.get(closed.id).prompt.text.endswith("The<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    ("tokens", "fields", "content", "finish"),
    [
        (["<0x20><0xF0><0x9F>", "<0xA6>", "<0xA6>"], {}, " 🦦", "stop"),
        (["<0x20><0xF0><0x9F>", "<0xA6>", "<0xA6>"], {"max_tokens": 2}, " \ufffd", "length"),
        (["figs ", "END", " OF", " LIST"], {"stop": ["END OF LIST"]}, "figs ", "stop"),
        (["figs ", "END", " OF", " DAY"], {"stop": ["END OF LIST"]}, "figs END OF DAY", "stop"),
        (["figs ", "END", " OF", " DAY"], {"stop": ["END OF LIST"], "max_tokens": 3}, "figs END OF", "length"),
        (["done", "##"], {"stop": ["##"]}, "done", "stop"),
        ([" ", " ", " ", " return"], {}, "    return", "stop"),
    ],
)
def test_text_is_the_same_streamed_or_not(saying, tokens, fields, content, finish):
    site = saying(*tokens)
    whole, (gathered, _) = site.chat(logprobs=True, **fields), site.accumulated(logprobs=True, **fields)
    for choice in (whole.choices[0], gathered.choices[0]):
        assert (choice.message.content, choice.finish_reason) == (content, finish)
        assert bytes(n for token in choice.logprobs.content for n in token.bytes).decode(errors="replace") == content
    assert "".join(chunk.choices[0].text for chunk in site.complete(stream=True, **fields)) == content


def test_ignore_eos_writes_past_the_end_token_and_not_past_a_stop_id(site):
    fields = {"logit_bias": {"2": 100}, "max_tokens": 12}
    outcomes = [
        (answer.usage.completion_tokens, answer.choices[0].finish_reason, answer.choices[0].message.content)
        for extra in ({}, {"ignore_eos": True}, {"ignore_eos": True, "stop_token_ids": [2]})
        for answer in [site.chat("Hi", **fields, extra_body=extra)]
    ]
    assert outcomes == [(1, "stop", ""), (12, "length", ""), (1, "stop", "")]


def test_a_bad_template_fails_chats_and_leaves_completions_working(saying):
    site = saying("fine", chat_template="{{ raise_exception('No chats today') }}")
    with pytest.raises(openai.BadRequestError, match="No chats today"):
        site.chat()
    assert site.complete().choices[0].text == "fine"


def test_a_message_that_the_template_drops_is_refused(saying):
    site = saying("a", chat_template="{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}{{ mark }}")
    with pytest.raises(openai.BadRequestError, match="leaves out message 1"):
        site.chat([{"role": "system", "content": "Be brief."}, user("Hi")])
    assert site.chat("Hi", extra_body={"chat_template_kwargs": {"mark": ">"}}).choices[0].message.content == "a"


def test_one_limit_for_checking_and_for_writing(serving, llama_folder):
    site = serving(tg.load(llama_folder, context=32, threads=1))
    answers = [site.complete([70] * n, max_tokens=8, extra_body={"ignore_eos": True}) for n in (23, 24, 26)]
    assert [answer.usage.completion_tokens for answer in answers] == [8, 8, 7]
    assert {answer.choices[0].finish_reason for answer in answers} == {"length"}
    assert site.store.get(answers[2].id).stop_reason == "context_full"


def test_overflow_is_an_error_that_gives_both_counts(serving, llama_folder, llama):
    site, messages = serving(tg.load(llama_folder, context=64, threads=1)), [{"role": "system", "content": "x" * 60}]
    count = len(llama.chat([*messages, user("Hi")], max_tokens=0).prompt.ids)
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError) as caught:
            site.chat([*messages, user("Hi")], stream=stream)
        assert (caught.value.code, caught.value.type) == ("context_length_exceeded", "invalid_request_error")
        assert caught.value.body["message"].startswith("This model's maximum context length is 64 tokens.")
        assert f"has {count} tokens" in caught.value.body["message"]
    with pytest.raises(openai.BadRequestError, match="maximum context length is 64"):
        site.chat([*messages, user("Hi")], extra_body={"overflow": "trim"})


def long_history(turns):
    history = [{"role": "system", "content": "Be brief."}]
    for n in range(turns):
        history += [
            user(f"Question {n}, on the rivers of the north?"),
            {"role": "assistant", "content": f"Answer {n}."},
        ]
    return [*history, user("And now?")]


def test_trimming_happens_on_request_and_is_reported(site):
    fields = {"max_tokens": 4, "seed": 1, "extra_body": {"overflow": "trim"}}
    whole, (gathered, _) = site.chat(long_history(9), **fields), site.accumulated(long_history(9), **fields)
    run = site.store.get(whole.id)
    assert "Be brief." in run.prompt.text and "And now?" in run.prompt.text and "Question 0" not in run.prompt.text
    assert [one["name"] for one in whole.tokenglass["left_out"]] == [one.name for one in run.prompt.left_out] != []
    assert whole.tokenglass["notices"] == list(run.notices) != []
    assert gathered.tokenglass == whole.tokenglass


def test_a_summary_is_a_recorded_run_and_is_written_once(serving, table):
    rules = [{"after": "assistant\n", "next": {"Rivers.": 1}}, {"next": {"<end>": 1}}]
    site = serving(table(rules, chat_template=tiny.CHATML, context=1000))
    answers = [site.chat(long_history(12), max_tokens=9, extra_body={"overflow": "summarise"}) for _ in range(2)]
    run = site.store.get(answers[1].id)
    assert "Rivers." in run.prompt.text and "Question 0" not in run.prompt.text
    (summary,) = {entry.id for entry in site.store.runs()} - {answer.id for answer in answers}
    assert "Question 0" in site.store.get(summary).prompt.text
    assert summary in json.dumps(answers[1].tokenglass)


@pytest.mark.real
def test_a_real_model_answers_through_the_official_client(serving):
    site = serving(tg.load(tiny.SMOL, threads=1))
    gathered, _ = site.accumulated("What is the capital of France?", temperature=0, max_tokens=12)
    assert "Paris" in gathered.choices[0].message.content
    assert gathered.choices[0].finish_reason == "stop"


def test_a_remote_model_gives_this_server_every_setting(site):
    settings = {"repetition_penalty": 1.5, "top_k": 9, "min_p": 0.01, "ignore_eos": True, "seed": 3, "max_tokens": 8}
    observed = tg.connect(f"{site.url}/v1").chat("Hi", **settings)
    assert [step.token for step in observed.steps] == [step.token for step in site.model.chat("Hi", **settings).steps]
