import io
import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

import tokenglass as tg

PAINT = Path(tiny.__file__).parents[1] / "examples/paint.json"
HOSTILE = ["\x1b]0;owned\x07", "\x1b[2J", "\x9b1m", "\r", "\u202e", "[link=http://x]y[/link]", "[/b]"]
OUR_STYLES = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture(scope="module")
def paint():
    return tg.load(PAINT)


def test_a_texts_chance_is_the_product_of_its_steps(paint):
    view = tg.show(paint.complete("Paint", temperature=0))
    assert view.text == " it red."
    assert math.exp(view.logprob) == pytest.approx(0.3)
    assert view.final_logprob == 0
    assert "30.0% from the model, 100% with these settings" in repr(view)
    assert "·it red⟨30.0%⟩.<end>" in repr(view)
    assert "end_token" in repr(view)


def test_near_ties(table):
    rules = [{"after": ">", "next": {"a": 0.9, "b": 0.1}}, {"after": "a", "next": {"c": 0.48, "d": 0.52}}]
    model = table([*rules, {"next": {"<end>": 1}}])
    (tie,) = tg.show(model.complete(">", temperature=0)).near_ties
    assert (tie.step, tie.best.token, tie.second.token) == (1, "d", "c")
    assert "Near ties are unknown" in repr(tg.show(model.complete(">", top_logprobs=1)))


def test_the_parts_join_to_the_prompt_and_white_space_shows(llama):
    run = llama.chat("Why? ", system="a\tb", documents=[tg.Document("d.txt", "one  two\r\n")], max_tokens=2)
    view = tg.show(run)
    assert "".join(part.text for part in view.parts) == run.prompt.text
    assert all(mark in repr(view) for mark in ("Why?·", "a→b", "one··two\\r↵", "document d.txt"))


def test_a_bos_that_is_in_no_text_is_shown(tmp_path):
    model = tg.load(tiny.llama(tmp_path, tokenizer=tiny.sentencepiece_tokenizer()))
    assert re.search(r"template +1 +<s>", repr(tg.show(model.complete("a", max_tokens=0))))


def test_a_step_by_hand(paint):
    """Worked example 3: temperature 0.5 gives red 0.45, and top-k 2 then leaves 9 to 4."""
    run = paint.complete("Paint it", temperature=0.5, top_k=2, seed=1)
    view = tg.show(run, 0)
    red, blue, stop = view.top[:3]
    assert (red.token, blue.token, stop.token) == (" red", " blue", ".")
    assert (red.probability, *red.after.values()) == pytest.approx((0.3, 0.45, 9 / 13))
    assert stop.after == {"temperature": pytest.approx(0.2), "top_k": None}
    cut = view.stages[1]
    assert (cut.kept, cut.removed, cut.removed_probability, cut.best_removed[0]) == (2, 4, pytest.approx(0.35), ".")
    assert [(i.token, i.end) for i in view.intervals] == [(" red", pytest.approx(9 / 13)), (" blue", 1)]
    assert f"◀ {run.steps[0].draw:.6f}" in repr(view)


@given(
    st.fixed_dictionaries(
        {"seed": st.integers(0, 999)},
        optional={
            "temperature": st.sampled_from([0, 1e-30, 0.6, 3]),
            "top_k": st.integers(1, 30),
            "top_p": st.floats(0, 1),
            "min_p": st.floats(0, 1),
            "repetition_penalty": st.just(1.7),
            "frequency_penalty": st.just(2),
            "logit_bias": st.just({5: -math.inf, 9: 4}),
        },
    )
)
def test_a_step_laid_open_is_the_recorded_step(llama, settings):
    run = llama.complete("in the", max_tokens=3, ignore_eos=True, **settings)
    view, step = tg.show(run, -1, model=llama, top=3), run.steps[2]
    taken = next(i for i in view.intervals if i.id == step.id)
    assert (view.draw, view.drawn, (taken.start, taken.end)) == (step.draw, step.id, step.interval)
    assert {"model": view.candidates} | {stage.name: stage.kept for stage in view.stages} == step.kept
    assert [i.start for i in view.intervals] + [1] == [0] + [i.end for i in view.intervals]
    json.dumps(view.to_data(), allow_nan=False)


def test_a_forced_token_that_had_no_chance(paint):
    run = paint.start(paint.prepare(paint.complete("Paint").request, {}), forced={0: 4}).run
    assert tg.show(run).logprob is None
    assert "Forced steps: 0 (·blue)" in repr(tg.show(run))
    assert "forced to take ·blue" in repr(tg.show(run, 0))


def test_a_step_that_differs_from_its_record_is_not_shown(paint):
    run = paint.complete("Paint it", temperature=0)
    for change in ({"logits_hash": "0" * 16}, {"id": 4}):
        with pytest.raises(tg.TokenglassError, match="Replay"):
            tg.show(replace(run, steps=(replace(run.steps[0], **change),)), 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--step", 9], "no step 9. Give 0 to 2"),
        (["--step", 0, "--position", 1], "not both"),
        (["--top", 3], "top has no effect"),
        (["--step", 0, "--steps"], "steps has no effect"),
        (["--inside"], "not a transformer"),
    ],
)
def test_bad_input(cli, flags, cause):
    cli("run", "Paint it", "--raw", "-m", PAINT, "--temperature", 0)
    status, out, err = cli("show", "last", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_the_path_in_a_run_file_is_not_opened_unasked(cli, paint, tmp_path):
    (path := tmp_path / "run.json").write_text(tg.to_json(paint.complete("Paint it")))
    assert cli("show", path)[0] == 0
    assert "not opened unasked" in cli("show", path, "--step", 0)[2]
    assert json.loads(cli("show", path, "--step", 0, "-m", PAINT, "--json")[1])["candidates"] == 6


@pytest.mark.parametrize("no_color", ["", "1"])
def test_model_output_cannot_control_a_terminal(cli, tmp_path, monkeypatch, no_color):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm-256color", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    rules = [{"next": dict.fromkeys(HOSTILE, 1 / len(HOSTILE))}]
    text, model = "".join(HOSTILE), ["-m", tiny.table(tmp_path / "m.json", rules, chat_template=tiny.CHATML)]
    cli("run", text, *model, "--max-tokens", 30, "--top-k", 6, "--seed", 1, "--stop", "\x1b[9Z")
    for command in (
        ["show", "last", "--steps"],
        ["show", "last", "--step", 3],
        ["tokens", text, "--chat", *model],
        ["tokens", text, *model, *model],
        ["next", text, "--token", HOSTILE[0], *model],
        ["score", text, *model],
        ["score", "--after", text, *HOSTILE, *model],
        ["beam", text, "--max-tokens", 2, *model],
    ):
        status, out, err = cli(*command)
        assert status == 0
        assert "\\x1b" in out
        assert not set(OUR_STYLES.sub("", out + err)) & set("\x1b\x07\x9b\r\u202e")
        assert ("48;5;" in out) != bool(no_color)
        as_json = cli(*command, "--json")[1]
        assert as_json.isascii()
        assert as_json.rstrip("\n").isprintable()
        assert json.loads(as_json, parse_constant=pytest.fail)


def test_model_output_stays_text_in_a_notebook_and_on_a_console_that_reads_markup(scripted):
    run = scripted("<script>", "[link=http://x]y[/link]").complete(">")
    page = tg.show(run)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "background-color" in page
    Console(file=(screen := io.StringIO()), force_terminal=True, width=200).print(tg.show(run, 1))
    assert "\x1b]8" not in screen.getvalue()


def test_tokens_and_a_plain_show_load_no_kernel(paint, tmp_path):
    (path := tmp_path / "run.json").write_text(tg.to_json(paint.complete("Paint it")))
    script = f"""
import sys
from tokenglass.cli.main import invoke
assert invoke(["show", {str(path)!r}]) == 0 and "llvmlite" not in sys.modules
assert invoke(["tokens", "Paint", "-m", {str(PAINT)!r}]) == 0 and "numba" not in sys.modules
from tokenglass.kernels.library import _linked
assert _linked.cache_info().currsize == 0
"""
    subprocess.run([sys.executable, "-X", "utf8", "-c", script], check=True, capture_output=True)
