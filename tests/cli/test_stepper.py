import io
import math
import sys

import pytest
import tiny

import tokenglass as tg
from tokenglass.api.requests import build_request
from tokenglass.cli.stepper import step_through

RULES = [{"next": {"a": 0.6, " b": 0.3, "7": 0.1}}]


@pytest.fixture
def typing(monkeypatch):
    def walked(model, lines, **settings):
        monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
        return step_through(model, model.prepare(build_request(None, ">", raw=True), settings))

    return walked


def test_taking_every_draw_gives_the_plain_run(llama, typing, capsys):
    settings = {"seed": 5, "max_tokens": 4, "top_p": 0.9, "presence_penalty": 1}
    run, plain = typing(llama, "\n" * 4, **settings), llama.complete(">", **settings)
    assert (run.digest, run.steps) == (plain.digest, plain.steps)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(f"◀ {step.draw:.6f}" in err for step in run.steps)


def test_picking_tokens(table, typing, capsys):
    run = typing(table(RULES), '2\n"7"\nb b\n9\n·b\r\nid:1\ngo\n', temperature=0, max_tokens=6)
    assert run.text == " b7 baaa"
    assert [step.forced for step in run.steps] == [True, True, True, False, False, False]
    err = capsys.readouterr().err
    assert "not one token" in err
    assert "No token of rank 9" in err


def test_ways_to_end(table, typing, capsys):
    model = table(RULES)
    run = typing(model, "\nquit\n", temperature=0)
    assert (run.text, run.stop_reason) == ("a", "cancelled")
    assert typing(model, "<end>\n").stop_reason == "end_token"
    assert typing(model, "", max_tokens=0).stop_reason == "max_tokens"
    assert typing(model, "\n\n", context=2).stop_reason == "context_full"
    assert "input has ended" not in capsys.readouterr().err
    assert len(typing(model, "\n", max_tokens=3).steps) == 3
    assert "input has ended" in capsys.readouterr().err
    assert typing(table([{"after": ">", "next": {"a": 1}}]), "\n").stop_reason == "no_continuation"


def test_ctrl_c_keeps_the_steps(table, monkeypatch):
    class Keyboard(io.StringIO):
        def readline(self, size):
            if line := super().readline(size):
                return line
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stdin", Keyboard("\n\n"))
    model = table(RULES)
    run = step_through(model, model.prepare(build_request(None, ">", raw=True), {}))
    assert (len(run.steps), run.stop_reason, model.engine.tasks) == (2, "cancelled", [])


def test_damaged_weights_end_the_run_as_an_error(tmp_path, typing):
    model = tg.load(tiny.llama(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].fill(math.nan)))
    assert typing(model, "").stop_reason == "error"
