import json
from contextlib import ExitStack

import ollama
import pytest
import talker

import tokenglass as tg

TIDE = [{"role": "user", "content": "Tide?"}]


@pytest.fixture
def client_of():
    with ExitStack() as stack:
        yield lambda site: stack.enter_context(ollama.Client(site.url, trust_env=False))


def test_options_give_the_answer_of_the_same_settings(site, client_of):
    same = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "seed": 4, "presence_penalty": 0.5}
    own = {"num_predict": 12, "repeat_penalty": 1.3, "repeat_last_n": 8, "num_ctx": 8192}
    answer = client_of(site).chat("any", TIDE, options=same | own)
    run = site.store.get("last")
    direct = site.model.chat(TIDE, **same, max_tokens=12, repetition_penalty=1.3, penalty_window=8)
    assert (run.digest, answer.message.content, answer.done_reason) == (direct.digest, direct.text, "length")
    assert (answer.prompt_eval_count, answer.eval_count) == (len(direct.prompt.ids), 12)
    assert any("options.num_ctx" in notice for notice in run.notices)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"options": {"mirostat": 2}}, "mirostat"),
        ({"options": {"temperature": -1}}, "temperature"),
        ({"suffix": "end"}, "suffix"),
        ({"template": "{{ .Prompt }}"}, "set raw"),
        ({"raw": True, "system": "Be brief."}, "takes no system"),
        ({"context": [1, 2, 3]}, "Send the earlier messages"),
    ],
)
def test_what_would_change_the_answer_is_refused(site, client_of, fields, words):
    with pytest.raises(ollama.ResponseError, match=words) as caught:
        client_of(site).generate("any", "Hi.", **fields)
    assert caught.value.status_code == 400


def test_a_prompt_goes_through_the_template_unless_raw_and_a_context_goes_on(serving, tmp_path, client_of):
    client = client_of(site := serving(tg.load(talker.save(tmp_path / "talker.json")), defaults={"temperature": 0}))
    first = client.generate("any", "My cat is called Miso.", system="Answer in French.")
    second = client.generate("any", "Cat?", context=first.context)
    third = client.generate("any", "Greet me.", context=second.context)
    fourth = client.generate("any", "Greet me.", context=second.context, system="Be brief.")
    assert [one.response for one in (second, third, fourth)] == ["Miso.", "Bonjour.", "Hello."]
    assert client.generate("any", "la ", raw=True, options={"num_predict": 20}).response == "la " * 20
    assert site.store.get("last").prompt.text == "la "


def test_thinking_is_apart_from_the_content_streamed_or_not(saying, client_of):
    client = client_of(saying("<think>", "Low ", "water.", "</think>", "It is ", "out."))
    whole, parts = client.chat("any", TIDE).message, [part.message for part in client.chat("any", TIDE, stream=True)]
    joined = "".join(part.thinking or "" for part in parts), "".join(part.content for part in parts)
    assert (whole.thinking, whole.content) == joined == ("Low water.", "It is out.")


def test_a_format_holds_a_model_that_knows_nothing_of_it(site, client_of):
    schema = {"properties": {"tide": {"const": "out"}}, "required": ["tide"], "additionalProperties": False}
    answer = client_of(site).chat("any", TIDE, format=schema | {"type": "object"}, options={"temperature": 0})
    assert json.loads(answer.message.content) == {"tide": "out"}
    begun = client_of(site).generate("any", "Hi.", format="json", options={"num_predict": 3, "seed": 1})
    assert begun.response.startswith("{")


def test_an_answer_is_streamed_unless_the_request_says_otherwise(saying):
    response = (site := saying("a", "b")).http.post(f"{site.url}/api/chat", json={"messages": TIDE})
    lines = list(map(json.loads, response.text.splitlines()))
    assert (response.headers["content-type"], lines[-1]["done"]) == ("application/x-ndjson", True)
    assert "".join(line["message"]["content"] for line in lines[:-1]) == "ab"


def test_the_routes_about_models_describe_the_one_that_is_served(site, client_of):
    client = client_of(site)
    (listed,), (loaded,), shown = client.list().models, client.ps().models, client.show("tiny:latest")
    assert (listed.model, loaded.model, loaded.context_length) == ("tiny", "tiny", site.model.context)
    assert (shown.template, shown.capabilities) == (site.model.language.template, ["completion", "tools"])
    assert (client.pull("llama3.2").status, client.generate("tiny").done_reason) == ("success", "load")
    assert site.http.get(f"{site.url}/api/version").json()["tokenglass"] == tg.__version__
    assert site.http.head(site.url).status_code == 200
