import weakref
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import tiny
from embedders import encoder

import tokenglass as tg
from tokenglass.server.catalog import plan_catalog

NAMES = ["team/first", "team/second"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [str(tiny.llama(tmp_path_factory.mktemp("llama"), intermediate_size=inner)) for inner in (75, 60)]


@pytest.fixture
def taking_turns(serving, folders):
    """A server whose budget holds one of its two models. `alive` counts the models in memory at each load."""
    catalog, models, alive = plan_catalog(folders, NAMES, {"threads": 1}, None, 10**6, 0), [], []
    catalog.pool.budget = max(slot.size for slot in catalog.pool.slots)
    for slot in catalog.pool.slots:

        def load(load=slot.load):
            models.append(weakref.ref(model := load()))
            alive.append(sum(one() is not None for one in models))
            return model

        slot.load = load
    return serving(catalog), alive


def loaded(site):
    return [model["name"] for model in site.http.get(f"{site.url}/api/ps").json()["models"]]


def test_eight_clients_share_two_models_with_one_in_memory_at_a_time(taking_turns, folders):
    site, alive = taking_turns
    expected = [tg.load(folder, threads=1).chat("Hi", seed=1, max_tokens=20).digest for folder in folders]

    def client(number):
        turns = [(number + turn) % 2 for turn in range(4)]
        answers = [site.chat("Hi", model=NAMES[n], seed=1, max_tokens=20) for n in turns]
        return [(one.model, one.choices[0].digest) for one in answers] == [(NAMES[n], expected[n]) for n in turns]

    with ThreadPoolExecutor(8) as clients:
        assert all(clients.map(client, range(8)))
    assert len(alive) >= 4 and set(alive) == {1} and expected[0] != expected[1]


def test_the_inspector_uses_the_same_pool(taking_turns):
    site, alive = taking_turns
    runs = [site.chat("Hi", model=name, temperature=0, max_tokens=3).id for name in NAMES]
    assert loaded(site) == NAMES[1:]
    response = site.http.get(f"{site.url}/inspector/runs/{runs[0]}/steps/0")
    assert (response.status_code, loaded(site), alive) == (200, NAMES[:1], [1, 1, 1])


def test_a_request_can_name_only_what_was_given(taking_turns, folders, llama_folder):
    site, alive = taking_turns
    for name in (str(llama_folder), folders[0], "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt-5"):
        with pytest.raises(openai.NotFoundError, match="Name team/first or team/second"):
            site.chat(model=name)
        assert site.post("/api/pull", {"model": name})[0] == 404
    assert ([model.id for model in site.client.models.list()], alive) == (NAMES, [])
    assert site.chat(model="SECOND:latest", max_tokens=1).model == NAMES[1]
    assert site.post("/tokenize", {"model": "first", "prompt": "a"})[0] == 200


def test_with_one_of_each_kind_any_name_means_that_one(serving, folders, tmp_path):
    site = serving(plan_catalog([str(encoder(tmp_path)), folders[0]], ["vectors", "words"], {}, None, None, 0))
    assert site.chat(model="vectors", max_tokens=1).model == "words"
    assert site.client.embeddings.create(model="words", input="cat").model == "vectors"
    assert "named the model vectors, and words answered" in site.store.get("last").notices[-1]


def test_what_could_never_be_served_is_refused_at_the_start(folders):
    with pytest.raises(tg.InputError, match=r"team/first needs .* --memory-limit"):
        plan_catalog(folders, NAMES, {}, 10**6, None, 0)
    with pytest.raises(tg.InputError, match="Two models would be called same"):
        plan_catalog(folders, ["same", "same"], {}, None, None, 0)
