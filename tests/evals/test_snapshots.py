"""What `pin_run` takes, and its file. test_pytest_plugin.py runs it under pytest."""

import json
import shutil
from pathlib import Path

import openai
import pytest
import tiny

import tokenglass as tg
from tokenglass.evals.snapshot_file import read_snapshot
from tokenglass.evals.snapshots import difference
from tokenglass.server.app import create_app
from tokenglass.server.running import in_background

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def pin(tmp_path):
    def check(given, *, update=False, model=None):
        return difference(check.path, given, "digest", model, update)

    check.path = tmp_path / "pinned.json"
    return check


def test_a_snapshot_is_short_and_an_edit_changes_its_own_line(llama, pin):
    def lines(budget):
        document = tg.Document(
            "policy.md", "Everyone gets a laptop on the day that they start.\n" * 3 + f"It is {budget}."
        )
        assert pin(llama.chat("How much?", documents=[document], seed=1, max_tokens=14), update=True) is None
        return pin.path.read_text(encoding="utf-8").split("\n")

    before, after = lines(600), lines(750)
    changed = [line.strip() for line in after if line not in before]
    assert len(before) < 50 and changed[0] == '"It is 750."' and len(changed) <= 3  # and the answer and the digest


def test_a_response_its_id_and_a_trace_are_pinned(quiz, pin):
    def converse(client, country):
        messages = [{"role": "user", "content": "Hello"}]
        first = client.chat.completions.create(model="m", messages=messages, temperature=0)
        messages += [{"role": "assistant", "content": "?"}, {"role": "user", "content": country}]
        return first, client.responses.create(model="m", input=messages, temperature=0)

    with in_background(create_app(quiz)) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        (first, second), again, other = (converse(client, country) for country in ("France", "France", "Turkey"))
    assert pin(second, update=True) is None
    assert [pin(given) for given in (again[1], again[1].id, again[1].model_dump())] == [None] * 3
    assert pin(tg.trace(first.id), update=True) is None and len(read_snapshot(pin.path)) == 2
    assert pin(tg.trace(again[0].id)) is None and pin(list(again)) is None
    assert "Request 2 of 2 differs" in (told := pin(tg.trace(other[0].id))) and '"Paris" into "Istanbul"' in told
    assert "has 2 requests, and this has 1" in pin(first)
    assert "is not in" in pin("0" * 12) and "takes a run" in pin({"message": "from Ollama"})


def test_other_weights_still_get_the_change_of_answer(tmp_path, pin):
    pin(tg.load(tiny.llama(tmp_path / "m")).chat("q", seed=1, max_tokens=5), update=True)
    shutil.rmtree(tmp_path / "m")
    told = pin(tg.load(tiny.llama(tmp_path / "m", num_hidden_layers=1)).chat("q", seed=1, max_tokens=5))
    assert "The answer changed" in told and "weights" in told


def test_the_samples_of_both_formats_pass_and_explain(quiz, pin):
    run = quiz.chat("Australia", temperature=0)
    for name in ("snapshot-run-2.json", "snapshot-1.json"):
        shutil.copy(SAMPLES / name, pin.path)
        assert pin(run) is None
        assert '"Canberra" into "Sydney"' in pin(quiz.chat("Australia", system="The largest", temperature=0))
    pin.path.write_text(json.dumps(json.loads(pin.path.read_text()) | {"runs": [{"request": 1}]}))
    assert "not a valid snapshot" in pin(run)
