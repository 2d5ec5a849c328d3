from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import tiny

import tokenglass as tg

VECTOR = tiny.numbers("vector", 42)
STEER, ABLATE = tg.steer(VECTOR, 0, scale=3), {"kind": "ablate", "layer": 1, "head": 2}
ASKED = {"seed": 1, "max_tokens": 12}
PROMPT = "Tell me of the rain in the hills, and of the wind on the sea."


def test_steered_and_plain_requests_interleave_and_each_keeps_its_digest(site, llama):
    written_out = {"kind": "steer", "layer": 0, "scale": 3, "values": VECTOR.tolist()}
    sent = [[], [STEER.to_data()], [ABLATE], [written_out]] * 6
    expected = [llama.chat(PROMPT, interventions=own, **ASKED).digest for own in sent[:4]]
    assert len(set(expected)) == 3

    def ask(own):
        answer = site.chat(PROMPT, extra_body={"interventions": own}, **ASKED)
        return site.store.get(answer.id.removeprefix("chatcmpl-"))

    with ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(ask, sent))
    assert [run.digest for run in runs] == expected * 6
    assert tg.replay(runs[1], llama)
    assert "steering of resid_post in layer 0" in tg.why(runs[0], runs[1], model=llama).verdict


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 2}),
        ("/api/generate", {"prompt": "Hi", "stream": False, "options": {"num_predict": 2}}),
    ],
)
def test_the_other_apis_take_them_too(site, path, body):
    assert site.post(path, body | {"interventions": [ABLATE]})[0] == 200
    assert site.store.get("last").request.interventions == (tg.ablate(1, 2),)


def test_an_echoed_prompt_is_scored_under_them(site, llama):
    answer = site.complete("abcd", echo=True, logprobs=0, max_tokens=0, extra_body={"interventions": [ABLATE]})
    (scored,) = tg.score(llama, "abcd", interventions=[ABLATE]).texts
    assert answer.choices[0].logprobs.token_logprobs[1:] == [token.logprob for token in scored.tokens]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"layer": 9}, "no layer 9"), ({"kind": ["x"]}, "kind cannot be"), ({"values": "./v.npy"}, "not float32")],
)
def test_a_bad_one_is_the_clients_error(site, change, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        site.chat("Hi", extra_body={"interventions": [ABLATE | change]})
