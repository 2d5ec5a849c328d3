import math

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.server.generation.logprobs import Offsets

POST = {"logprobs_mode": "post_sampler"}


def opening_token(site, **fields):
    return site.chat("Hi", logprobs=True, max_tokens=1, **fields).choices[0].logprobs.content[0]


def joined(chunks):
    choices = [chunk.choices[0] for chunk in chunks]
    lists = {name: [x for c in choices for x in getattr(c.logprobs, name)] for name in choices[0].logprobs.to_dict()}
    return "".join(choice.text for choice in choices), lists


def test_logprobs_are_the_raw_models_whatever_the_sampler(site):
    cool = opening_token(site, top_logprobs=3, temperature=0.2, top_p=0.1, seed=1)
    hot = opening_token(site, top_logprobs=3, temperature=1.5, top_p=1, seed=1)
    assert cool.top_logprobs == hot.top_logprobs
    assert [len(opening_token(site, top_logprobs=n, seed=1).top_logprobs) for n in (0, 3, 20)] == [0, 3, 20]


def test_raw_and_post_sampler_values_of_a_worked_example(serving, table):
    total = math.e**2 + math.e + 1
    site = serving(table([{"next": {"a": math.e**2 / total, "b": math.e / total, "c": 1 / total}}]))

    def chances(**fields):
        token = opening_token(site, top_logprobs=4, seed=1, **fields)
        assert token.logprob == next(other.logprob for other in token.top_logprobs if other.token == token.token)
        return {other.token: round(math.exp(other.logprob), 3) for other in token.top_logprobs}

    assert chances(temperature=0.5) == {"a": 0.665, "b": 0.245, "c": 0.090}
    assert chances(temperature=0.5, extra_body=POST) == {"a": 0.867, "b": 0.117, "c": 0.016}
    assert chances(top_p=0.9, extra_body=POST) == {"a": 0.731, "b": 0.269}


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 1},
        {"temperature": 1e-30},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 777}}}},
    ],
)
def test_impossible_alternatives_are_left_out_of_strict_json(site, fields):
    body = {
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 2,
        "logprobs": True,
        "top_logprobs": 4,
        "seed": 1,
    }
    status, answer = site.post("/v1/chat/completions", body | POST | fields)
    _, token = answer["choices"][0]["logprobs"]["content"]
    assert (status, token["logprob"], [other["logprob"] for other in token["top_logprobs"]]) == (200, 0, [0])


def test_bytes_come_from_the_vocabulary(saying):
    site = saying("<0xC3>", "<0x9F>")
    choice = site.chat(logprobs=True, top_logprobs=2).choices[0]
    assert choice.message.content == "ß"
    assert [token.bytes for token in choice.logprobs.content] == [[195], [159]]
    assert [other.bytes for token in choice.logprobs.content for other in token.top_logprobs] == [[195], [159]]
    logprobs = site.complete(logprobs=0).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["bytes:\\xc3", "bytes:\\x9f", "<end>"], [0, 0, 1])


def test_echo_scores_each_token_given_those_before_it_cold_or_warm(site, llama_folder):
    import torch
    from transformers import AutoModelForCausalLM

    ids = site.model.tokenizer.encode("quick").ids
    with torch.no_grad():
        reference = AutoModelForCausalLM.from_pretrained(llama_folder, dtype=torch.float32)(torch.tensor([ids]))
    rows = reference.logits[0].log_softmax(-1).numpy()
    seen = []
    for max_tokens in (1, 0, 1, 0):
        fields = {"echo": True, "logprobs": 1, "max_tokens": max_tokens, "temperature": 0}
        choice = site.complete(ids, **fields).choices[0]
        logprobs = choice.logprobs
        assert choice.text.startswith("quick")
        assert logprobs.text_offset == list(range(5 + max_tokens))
        assert (logprobs.token_logprobs[0], logprobs.top_logprobs[0]) == (None, None)
        np.testing.assert_allclose(logprobs.token_logprobs[1:5], rows[range(4), ids[1:]], atol=1e-3)
        best = [max(top.values()) for top in logprobs.top_logprobs[1:]]
        np.testing.assert_allclose(best, rows.max(1)[: len(best)], atol=1e-3)
        own = [top[token] for token, top in zip(logprobs.tokens[1:], logprobs.top_logprobs[1:], strict=True)]
        assert own == logprobs.token_logprobs[1:]
        assert joined(site.complete(ids, stream=True, **fields)) == (choice.text, logprobs.to_dict())
        seen.append(logprobs)
    assert seen[:2] == seen[2:]
    assert seen[0].token_logprobs[-1] == max(seen[0].top_logprobs[-1].values())  # lm-eval's test for greedy


def test_offsets_index_the_returned_text(serving, tmp_path, site):
    sentencepiece = tiny.llama(tmp_path / "sp", tokenizer=tiny.sentencepiece_tokenizer(), vocab_size=264)
    for server in (site, serving(tg.load(sentencepiece, threads=1))):
        letter = server.model.tokenizer.id_of("a")
        fields = {"echo": True, "logprobs": 0, "max_tokens": 3, "logit_bias": {letter: 100}}
        for prompt in ("a café 🦦 r", server.model.tokenizer.encode("a café 🦦 r").ids):
            choice = server.complete(prompt, **fields).choices[0]
            assert choice.text == "a café 🦦 raaa"
            assert choice.logprobs.text_offset == sorted(choice.logprobs.text_offset)
            for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
                if token.startswith("bytes:"):
                    assert choice.text[offset] in "é🦦"
                elif token != "<s>":
                    assert choice.text.startswith(token if offset else token.lstrip(), offset)
            assert joined(server.complete(prompt, stream=True, **fields)) == (choice.text, choice.logprobs.to_dict())


@given(st.lists(st.sampled_from([b"x", b"\xc3", b"\x9f", b"\xf0\x9f", b"\xa6", b"\xff", b"y\xc3"]), max_size=8))
def test_offsets_survive_broken_characters(pieces):
    text, offsets = b"".join(pieces).decode(errors="replace"), Offsets(drop_leading_space=False)
    for piece in pieces:
        start = offsets.of(piece)
        assert text[start] == chr(piece[0]) if piece[0] < 128 else not text[start].isascii()


def test_a_token_that_the_model_rules_out_gets_the_floor(saying):
    site = saying("a")
    logprobs = site.complete(">z>", echo=True, logprobs=1, max_tokens=0).choices[0].logprobs
    assert logprobs.token_logprobs == [None, -9999, -9999]
    assert site.complete(">", echo=True, logprobs=1, max_tokens=1).choices[0].logprobs.token_logprobs == [None, 0]


def test_several_prompts_each_with_several_answers(site, llama):
    for prompts in (["one", "two"], [[70, 71], [72]]):
        answer = site.complete(prompts, n=2, seed=1, echo=True, extra_body={"ignore_eos": True})
        runs = [site.store.get(choice.run_id) for choice in answer.choices]
        assert [(choice.index, run.choice) for choice, run in zip(answer.choices, runs, strict=True)] == [
            *((0, 0), (1, 1), (2, 0), (3, 1))
        ]
        for prompt, choice in zip(prompts, answer.choices[::2], strict=True):
            alone = llama.complete(prompt, seed=1, max_tokens=16, ignore_eos=True)
            assert (choice.text, choice.digest, choice.logprobs) == (alone.prompt.text + alone.text, alone.digest, None)
        assert answer.usage.prompt_tokens == sum(map(len, prompts))
        assert answer.usage.completion_tokens == 64
