"""Against a real llama-server, with tokenglass's own engine on the same file as the reference."""

import endpoints
import openai
import pytest

import tokenglass as tg
from tokenglass.server.app import create_app
from tokenglass.server.proxy.router import upstream_router
from tokenglass.server.running import in_background

GREEDY = {"temperature": 0, "max_tokens": 6}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with endpoints.llama_server(tmp_path_factory.mktemp("llama-server")) as (url, path):
        yield url, tg.load(path)


@pytest.fixture
def pair(server, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", endpoints.KEY)
    return tg.connect(server[0], key_env="LLAMA_KEY", record=True), server[1]


@pytest.mark.parametrize("way", ["chat", "complete"])
def test_tokens_and_logprobs_agree_with_the_local_engine(pair, way):
    observed, exact = (getattr(model, way)("Name a river.", **GREEDY) for model in pair)
    assert (observed.text, observed.stop_reason) == (exact.text, "max_tokens")
    assert (observed.usage.prompt_tokens, observed.usage.completion_tokens) == (len(exact.prompt.ids), 6)
    for theirs, ours in zip(observed.steps, exact.steps, strict=True):
        assert [(t.id, t.token) for t in theirs.top] == [(t.id, t.token) for t in ours.top]
        assert theirs.logprob == pytest.approx(ours.logprob, abs=1e-3)
    assert tg.replay(observed) and "Observed at" in repr(tg.show(observed, steps=True))


def test_next_agrees_with_the_local_engine(pair):
    theirs, ours = (tg.next_token(model, "Name a river.", top=4).top for model in pair)
    assert [row.token for row in theirs] == [row.token for row in ours]
    assert [row.probability for row in theirs] == pytest.approx([row.probability for row in ours], abs=1e-3)


def test_settings_take_effect(pair):
    remote, local = pair
    free = local.chat("Name a river.", **GREEDY)
    for settings in ({"stop": [free.text[2:4]]}, {"logit_bias": {free.steps[0].id: -float("inf")}}):
        observed, exact = (model.chat("Name a river.", **GREEDY, **settings) for model in (remote, local))
        assert observed.text == exact.text != free.text


def test_its_refusals(pair, cli):
    with pytest.raises(tg.ContextLengthError, match="exceeds the available context"):
        pair[0].chat("river " * 100)
    status, _, err = cli("run", "Hi", "--endpoint", pair[0].endpoint)
    assert (status, "No key was sent" in err) == (2, True)


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_through_the_relay_and_then_offline(server, stream):
    def answer(offline):
        app = create_app(None, routers=[upstream_router(server[0], offline=offline)])
        with in_background(app) as url, openai.OpenAI(base_url=f"{url}/v1", api_key=endpoints.KEY) as client:
            messages = [{"role": "user", "content": "Name a river."}]
            reply = client.chat.completions.create(model="tiny", messages=messages, stream=stream, **GREEDY)
            return list(reply) if stream else reply

    assert answer(False) == answer(True)  # a second live reply would have another id
    (entry,) = tg.Store().runs()
    assert entry.answer == server[1].chat("Name a river.", **GREEDY).text
