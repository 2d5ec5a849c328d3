import json
import math
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tiny
from fastapi.testclient import TestClient

import tokenglass as tg
from tokenglass.kernels.elementary import log, logs
from tokenglass.models.ngram import Level
from tokenglass.models.ngram_file import write_levels

SAMPLE = Path(__file__).parents[1] / "samples/ngram-1"
FACTS = "the cat sees the dog .\n" * 5 + "the cat eats the fish .\n" * 33 + "a cow eats the grass .\n" * 12


@pytest.fixture
def counts(write, tmp_path):
    def train(text=FACTS, name="counts", **options):
        return tg.train_ngram(write(text), tmp_path / name, **options).folder

    return train


def test_worked_example_10_a_probability_is_a_share_of_counts(cli, counts):
    run = json.loads(cli("run", "the cat", "--raw", "-m", counts(), "--max-tokens", 1, "--json")[1])
    chances = {a["token"]: math.exp(a["logprob"]) for a in run["steps"][0]["top"]}
    assert chances == pytest.approx({" sees": 5 / 38, " eats": 33 / 38})
    assert "5/38" in cli("show", "last", "--step", 0)[1]
    shown = json.loads(cli("show", "last", "--step", 0, "--json")[1])["counts"]
    assert shown["contexts"] == [{"context": [" the", " cat"], "total": 38, "followers": 2, "weight": 1}]
    assert [(row["token"], row["counts"]) for row in shown["tokens"]] == [(" eats", [33]), (" sees", [5])]


def test_worked_example_10_greedy_loops_and_sampling_escapes_into_falsehood(cli, counts):
    folder = counts()
    _, text, err = cli("run", "the cat", "--raw", "-m", folder, "--temperature", 0, "--max-tokens", 30)
    assert text == " eats the fish . the cat" * 5 + "\n"
    loop = 'Loop: from step 0 on, the answer repeats "eats the fish . the cat" 5 times.'
    assert loop in err
    assert loop in cli("show", "last")[1]
    _, text, err = cli("run", "the cat", "--raw", "-m", folder, "--seed", 1, "--stop", "cat eats the grass")
    assert "stopped by stop_string" in err
    assert "Loop" not in err


def test_worked_example_10_an_unseen_context_stops_it_unless_it_backs_off(counts):
    run = tg.load(counts()).complete("a cat")
    assert (run.text, run.stop_reason) == ("", "no_continuation")
    run = tg.load(counts(name="backed", smoothing="backoff")).complete("a cat", temperature=0, max_tokens=1)
    assert (run.text, math.exp(run.steps[0].logprob)) == (" eats", pytest.approx(33 / 38))


def test_a_short_prompt_starts_anywhere_in_running_text_and_at_the_start_of_a_line(counts):
    assert tg.load(counts()).complete("cow", max_tokens=1).text == " eats"
    lines = tg.load(counts(name="lines", lines=True))
    assert lines.complete("cow").stop_reason == "no_continuation"
    run = lines.complete("", temperature=0)
    assert (run.text, run.stop_reason) == ("the cat eats the fish .", "end_token")


def by_the_book(rows, order, smoothing, width, discounts, context, token):
    """The recursive definitions, on plain counters."""
    grams = Counter(tuple(r[a:b]) for r in rows for b in range(2, len(r) + 1) for a in range(max(0, b - order), b))

    def count(gram):
        if smoothing != "kneser-ney" or len(gram) == order or gram[0] == rows[0][0]:
            return grams[gram]
        return sum(longer[1:] == gram for longer in grams)

    def p(context):
        seen = {g[-1]: count(g) for g in grams if g[:-1] == context}
        own, total, lower = seen.get(token, 0), sum(seen.values()), p(context[1:]) if context else 1 / (width - 1)
        if not seen:
            return 0 if smoothing == "none" else lower
        if smoothing == "interpolate":
            return (own + len(seen) * lower) / (total + len(seen))
        if smoothing == "kneser-ney":
            d = [0, *discounts[len(context)]]
            return (own - d[min(own, 3)] + sum(d[min(n, 3)] for n in seen.values()) * lower) / total
        return own / total

    return p(context)


@pytest.mark.parametrize("smoothing", ["none", "backoff", "interpolate", "kneser-ney"])
@pytest.mark.parametrize("order", [1, 3, 5])
def test_probabilities_are_those_of_the_textbook(counts, order, smoothing):
    random = np.random.default_rng(order)
    lines = [" ".join(random.choice(list("aaabbcde"), random.integers(1, 9))) for _ in range(40)]
    model = tg.load(counts("\n".join(lines), order=order, smoothing=smoothing, lines=True))
    rows, network = [model.tokenizer.encode(f"<bos>{line}<eos>").ids for line in lines], model.engine.network
    for ids in (rows[0], model.tokenizer.encode("<bos>e e d zebra a b<eos>").ids):
        for at, row in enumerate(np.exp(model.logits(ids[:-1])), 1):
            context = tuple(ids[max(0, at - order + 1) : at])
            expected = by_the_book(
                rows, order, smoothing, network.vocabulary, network.config.discounts, context, ids[at]
            )
            assert row[ids[at]] == pytest.approx(expected, rel=1e-5)
            assert row.sum() == pytest.approx(1) or (smoothing == "none" and not row.any())


def test_the_held_out_loss_is_what_score_gives(prose, tmp_path):
    held = tg.train_ngram(
        prose, tmp_path, tokenizer="bpe", vocab_size=300, smoothing="kneser-ney", held_out=0.1
    ).held_out
    size = round(held.loss * held.tokens / math.log(2) / held.bits_per_byte)
    (scored,) = tg.score(tg.load(tmp_path), prose.read_bytes()[-size:].decode()).texts
    assert (len(scored.tokens), math.log(scored.perplexity)) == (held.tokens, pytest.approx(held.loss, abs=1e-5))


def test_logs_have_the_bits_of_the_exact_log():
    x = np.random.default_rng(0).random(500) ** np.arange(500).clip(1, 40)
    assert logs(x).tolist() == [log(value) for value in x.tolist()]


def test_it_works_with_the_other_commands(cli, counts):
    folder, other = counts(smoothing="interpolate"), counts(name="other", order=2, smoothing="interpolate")
    ids = []
    for model in (folder, other):
        _, out, err = cli("run", "eats the", "-m", model, "--temperature", 0, "--max-tokens", 3, "--json")
        assert "no chat template" in err
        ids.append(json.loads(out)["id"])
    assert [c["location"] for c in json.loads(cli("why", *ids, "--json")[1])["causes"]] == ["parameters"]
    for command, expected in [
        (["replay", ids[0]], ids[0]),
        (["show", ids[0], "--step", 0], "shared evenly"),
        (["next", "the cat", "--raw", "-m", folder], "·eats"),
        (["beam", "the cat", "--raw", "-m", folder, "--max-tokens", 2], "eats"),
        (["tokens", "the cat", "-m", folder], "·cat"),
        (["models", "describe", folder], "count model of order 3"),
    ]:
        status, out, _ = cli(*command)
        assert (status, expected in out) == (0, True), command
    for command in (
        ["show", ids[0], "--inside"],
        ["run", "a", "-m", folder, "--quantize", "q8"],
        ["bench", "-m", folder],
    ):
        assert cli(*command)[0] == 2


def test_the_server_answers_with_it(counts):
    from tokenglass.server.app import create_app

    with TestClient(create_app(tg.load(counts(lines=True))), base_url="http://localhost") as client:
        body = {"model": "counts", "messages": [{"role": "user", "content": "the cat"}], "temperature": 0}
        answer = client.post("/v1/chat/completions", json=body).json()
    assert answer["choices"][0]["message"]["content"] == " eats the fish ."


def test_counting_needs_no_extra_and_the_transformer_says_how_to_get_it(write, tmp_path):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'peft']))\n"
        "from tokenglass.cli.main import invoke\n"
        "print([invoke(['train', kind, sys.argv[1], '--out', sys.argv[1] + kind]) for kind in sys.argv[2:]])"
    )
    arguments = [sys.executable, "-c", code, write(FACTS), "bpe", "ngram", "transformer"]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert done.stdout.endswith("[0, 0, 2]\n")
    assert "pip install '.[train]'" in done.stderr


def test_the_weights_are_as_readable_as_the_config(counts):
    folder = Path(counts())
    assert (folder / "model.safetensors").stat().st_mode == (folder / "config.json").stat().st_mode


def test_the_sample_of_format_1_gives_the_same_bits():
    run = tg.load(SAMPLE).complete("The cat", seed=1, max_tokens=12)
    assert run.digest == "6beafec18c573acbb7d37e6e6125c315aee0b527a58225876b7ca2a09bbcf4be"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "Upgrade"),
        ({"order": 0}, "order"),
        ({"order": 4, "smoothing": "none", "discounts": []}, "4-grams are missing"),
        ({"discounts": [[2, 1, 1]] * 3}, "discounts"),
        ({"vocab_size": 5}, "out of range"),
        ({"bos_token_id": 900}, "vocab_size"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, changes, message):
    tiny.edit_json(shutil.copytree(SAMPLE, tmp_path / "m") / "config.json", **changes)
    with pytest.raises(tg.ModelError, match=message):
        tg.load(tmp_path / "m")


def test_keys_out_of_order_are_refused(tmp_path):
    first, second, third = tg.load(SAMPLE).engine.network.levels
    folder = shutil.copytree(SAMPLE, tmp_path / "m")
    write_levels(folder / "model.safetensors", [first, Level(second.keys[::-1], second.counts), third])
    with pytest.raises(tg.ModelError, match="2-grams are out of order"):
        tg.load(folder)


def test_ctrl_c_while_a_model_is_replaced_leaves_the_new_one(counts, monkeypatch):
    folder, replace = counts(), Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: signal.raise_signal(signal.SIGINT) or replace(*paths))
    with pytest.raises(KeyboardInterrupt):
        counts("one two three .\n" * 50, force=True)
    monkeypatch.setattr(Path, "replace", replace)
    assert tg.load(folder).complete("one two", max_tokens=1, temperature=0).text.strip() == "three"
