"""Passages and notes chosen by meaning. sentence-transformers is the reference for the cosines."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import talker
from embedders import encoder

import tokenglass as tg
from tokenglass.api.embedding import ranker_for
from tokenglass.chat import saved

SAMPLES = Path(__file__).parents[1] / "samples"
FACTS = {
    "cat.txt": "Our kitten answers to Miso.",
    "car.txt": "The van needs new tyres.",
    "tax.txt": "Returns are due in May.",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("embedder"), model={"prompts": {"query": "in ", "passage": "the "}})


@pytest.fixture
def model(tmp_path):
    return tg.load(talker.save(tmp_path / "talker.json", context=150))


@pytest.fixture
def documents(tmp_path, monkeypatch):
    """They do not all fit, and any one does."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    for name, fact in FACTS.items():
        (tmp_path / "docs" / name).write_text(fact)
    return "docs"


def test_the_record_has_the_embedder_and_the_cosines_of_the_reference(cli, model, folder, documents):
    from sentence_transformers import SentenceTransformer

    asked = "run", "-m", model.identity.name, "--doc", documents, "--embedder", folder, "--max-tokens", 20, "Cat?"
    assert cli(*asked)[0] == 0
    run, theirs = tg.open_run("last"), SentenceTransformer(str(folder), device="cpu")
    retrieval, sent = run.request.retrieval, [document.name for document in run.request.documents]
    assert (retrieval.embedder, json.loads(tg.to_json(run))["format"]) == (tg.load(folder).identity, 4)
    texts = [f"{one.name} {FACTS[Path(one.name).name]}" for one in retrieval.scores]
    vectors = theirs.encode(texts, prompt_name="passage") @ theirs.encode("Cat?", prompt_name="query")
    assert [one.cosine for one in retrieval.scores] == pytest.approx(vectors.tolist(), abs=1e-4)
    assert len(texts) == 3 > len(sent) > 0 and set(sent) == {one.name for one in retrieval.scores[: len(sent)]}
    assert "Chosen by meaning" in cli("show", "last")[1]
    shutil.move(folder, moved := folder.with_name("moved"))  # a replay does without the embedder
    try:
        assert tg.replay(run, model)
    finally:
        shutil.move(moved, folder)


def test_words_stay_the_default_and_why_says_that_the_way_of_choosing_differs(cli, model, folder, documents):
    asked = "run", "-m", model.identity.name, "--doc", documents, "--max-tokens", 20, "--json", "Tyres?"
    words, meaning = (json.loads(cli(*asked, *more)[1]) for more in ([], ["--embedder", folder]))
    assert ("retrieval" in words["request"], words["format"] < 4, meaning["format"]) == (False, True, 4)
    assert any("were not chosen by meaning" in note for note in tg.why(words["id"], meaning["id"]).notes)


def test_an_embedder_with_nothing_to_choose_is_announced(cli, model, folder):
    assert "the embedder had nothing to choose" in cli("run", "-m", model.identity.name, "--embedder", folder, "Hi.")[2]


def test_a_text_longer_than_the_embedders_context_counts_as_its_best_piece(folder):
    halves = "x y z. " * 40 + "\n", "the cat sat " * 25  # 160 tokens and 75, where 200 fit
    texts = [tg.Document("", text) for text in ("".join(halves), *halves)]
    ranker, winners = pickle.loads(pickle.dumps(ranker_for(folder))), []  # as it travels to a worker
    for question in halves:
        whole, *pieces = (one.cosine for one in ranker.closeness("note", texts, [question]))
        winners.append(pieces.index(whole))
    assert winners == [0, 1]


def test_a_conversation_keeps_its_embedder_until_it_is_unset(model, folder, documents):
    tg.Conversation(model, name="sea", documents=[documents], embedder=folder, reserve=20).send("Cat?")
    assert json.loads(saved.path_of("sea").read_text())["format"] == 4
    chat = tg.Conversation.resume("sea", model)
    assert chat.send("Tax?").request.retrieval.embedder.name == str(folder)
    chat.change(embedder=None)
    assert (chat.send("Car?").request.retrieval, json.loads(saved.path_of("sea").read_text())["format"]) == (None, 1)


def test_the_samples_of_format_4_open_whole(model):
    run = tg.open_run(SAMPLES / "run-4.json")
    assert [one.source for one in run.request.retrieval.scores] == ["note", "note"]
    saved.write_conversation(read := saved.read_conversation(SAMPLES / "conversation-4.json"))
    assert read.embedder == run.request.retrieval.embedder.name
    assert saved.path_of(read.name).read_bytes() == (SAMPLES / "conversation-4.json").read_bytes()


@pytest.mark.real
def test_a_real_embedder_finds_a_note_that_shares_no_word_with_the_question(tmp_path):
    model, notes = tg.load(talker.save(tmp_path / "talker.json")), tg.Notes()
    for fact in FACTS.values():
        notes.add(fact)
    ways = None, "sentence-transformers/all-MiniLM-L6-v2"
    runs = [tg.Conversation(model, notes=notes, embedder=way).send("What is my cat called?") for way in ways]
    assert [[note.text for note in run.request.notes] for run in runs] == [[], [FACTS["cat.txt"]]]
