import base64

import numpy as np
import openai
import pytest
from embedders import TEXTS, encoder

import tokenglass as tg
from tokenglass.server.catalog import plan_catalog
from tokenglass.server.options import MOST_EMBEDDED

SOME, LONG = [text for text in TEXTS if text], "the cat " * 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("embedder"), model={"prompts": {"query": "in "}})


@pytest.fixture(scope="module")
def embedder(folder):
    return tg.load_embedder(folder, threads=1)


@pytest.fixture(scope="module")
def served(opening, folder):
    with opening(plan_catalog([str(folder)], ["small"], {"threads": 1}, None, None, 0)) as site:
        yield site


def vectors(site, **body):
    status, answer = site.post("/v1/embeddings", body)
    assert status == 200, answer
    assert [one["index"] for one in answer["data"]] == list(range(len(answer["data"])))
    return [one["embedding"] for one in answer["data"]]


def test_every_route_and_encoding_gives_the_same_bits_alone_or_in_a_batch(served, embedder):
    expected = embedder.embed(SOME)
    numbers, coded = expected.vectors.tolist(), vectors(served, input=SOME, encoding_format="base64")
    assert vectors(served, input=SOME) == [vectors(served, input=text)[0] for text in SOME] == numbers
    assert [np.frombuffer(base64.b64decode(one), "<f4").tolist() for one in coded] == numbers
    assert served.post("/api/embed", {"input": SOME})[1]["embeddings"] == numbers
    assert served.post("/api/embeddings", {"prompt": SOME[0]})[1]["embedding"] == numbers[0]
    answer = served.client.embeddings.create(model="text-embedding-3-small", input=SOME)
    assert (answer.model, answer.digest, answer.usage.prompt_tokens) == ("small", expected.digest, sum(expected.tokens))


def test_dimensions_and_a_prompt_reach_the_embedder(served, embedder):
    (short,), (whole,) = vectors(served, input="cat", dimensions=8), vectors(served, input="cat")
    assert short == pytest.approx((whole[:8] / np.linalg.norm(whole[:8])).tolist())
    assert vectors(served, input="cat", prompt_name="query") == vectors(served, input="in cat")


@pytest.mark.parametrize("path", ["/v1/embeddings", "/api/embed"])
def test_a_long_input_is_an_error_unless_it_may_be_cut(served, path):
    status, answer = served.post(path, {"input": ["cat", LONG]})
    assert status == 400 and all(word in str(answer["error"]) for word in ("402", "200", "truncate"))
    status, answer = served.post(path, {"input": ["cat", LONG], "truncate": True})
    assert status == 200 and "cut" in answer["tokenglass"]["notices"][0]


def test_token_ids_are_taken_only_if_said_to_be_this_models(served):
    ids = [2, 6, 3]  # [CLS] cat [SEP]
    for given in (ids, [ids, ids]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            served.client.embeddings.create(model="any", input=given)
    assert vectors(served, input=ids, own_token_ids=True) == vectors(served, input="cat")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": []}, "empty list"),
        ({"input": "cat", "dimensions": 43}, "42"),
        ({"input": "cat", "prompt_name": "passage"}, "query"),
        ({"input": [10**6], "own_token_ids": True}, "1000000"),
        ({"input": ["a"] * (MOST_EMBEDDED + 1)}, "Send several requests"),
    ],
)
def test_bad_input_is_explained(served, body, words):
    status, answer = served.post("/v1/embeddings", body)
    assert status == 400 and words in answer["error"]["message"].replace(",", "")


def test_a_server_that_lacks_the_kind_of_model_says_how_to_add_one(served, site):
    for lacking, path, body in ((site, "/v1/embeddings", {"input": "a"}), (served, "/v1/responses", {"input": "a"})):
        status, answer = lacking.post(path, body)
        assert status == 404 and "Add one when you start it, as with -m " in answer["error"]["message"]
