import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.runs.file import checksum_of

SAMPLES = Path(__file__).parents[1] / "samples"
EXACT, OBSERVED, FIRST = (SAMPLES / f"run-{name}.json" for name in ("2", "2-observed", "1"))


def sealed(folder, sample, path, value):
    holder = data = json.loads(sample.read_text())
    *outer, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    for key in outer:
        holder = holder[key]
    holder[last] = value
    (file := folder / "r.json").write_text(json.dumps(data | {"checksum": checksum_of(data)}))
    return file


def test_the_exact_sample_opens_and_replays(llama):
    run = tg.Store().import_file(EXACT)
    request = run.request
    assert (run.format, run.reply.tool_calls[0].name, request.tool_choice) == (2, "tide", "required")
    assert (request.notes[0].text, request.left_out[0].text, request.documents[0].lines) == ("I sail.", "Hello", (3, 3))
    assert tg.open_run("last") == run
    assert tg.replay(run, llama).steps_verified == len(run.steps) and tg.replay(run, llama)


def test_the_observed_sample_opens_and_plays_back_offline():
    run = tg.Store().import_file(OBSERVED)
    assert (run.kind, run.digest, run.steps[0].draw, run.steps[0].token) == ("observed", None, None, "The")
    assert tg.replay(run).played == run.text
    offline = tg.connect(run.exchange.endpoint, offline=True)
    assert offline.chat("Name a river.", system="Be brief.", temperature=0, max_tokens=4, top_logprobs=2) == run


@pytest.mark.parametrize(("path", "value"), [("reply.tool_calls.0.name", "erase"), ("overruled", [])])
def test_replay_vouches_for_the_reply_too(tmp_path, llama, path, value):
    assert path.split(".")[0] in tg.replay(sealed(tmp_path, EXACT, path, value), llama).difference.field


@pytest.mark.parametrize(
    ("sample", "path", "value", "cause"),
    [
        (EXACT, "digest", None, "digest is null"),
        (EXACT, "steps.1.top.0.id", None, r"steps\[1\].top\[0\].id is null"),
        (EXACT, "kind", "observed", "exchange must be set"),
        (EXACT, "format", 1, "keys of a later one"),
        (EXACT, "overruled", [1000], "overruled is out of range"),
        (EXACT, "request.tools.0", {"function": 5}, r"tools\[0\] is not a function"),
        (EXACT, "request.tool_choice", "always", "tool_choice is not"),
        (EXACT, "request.notes.0.lines", [5, 2], r"notes\[0\].lines is out of range"),
        (EXACT, "request.left_out.0.text", 5, r"at request.left_out\[0\].text"),
        (EXACT, "reply.tool_calls.0.run", "rm", r"holds reply.tool_calls\[0\].run"),
        (EXACT, "reuse.recomputed_tokens", -1, "recomputed_tokens is out of range"),
        (FIRST, "request.prefill", True, "keys of a later one"),
        (OBSERVED, "kind", "exact", "exchange must be set"),
        (OBSERVED, "exchange.endpoint", "file:///x", "endpoint is out of range"),
        (OBSERVED, "exchange.request_hash", "x", "request_hash is out of range"),
        (OBSERVED, "exchange.attempts", 0, "attempts is out of range"),
        (OBSERVED, "digest", "0" * 64, "digest does not match"),
        (OBSERVED, "prompt.text", "Name a lake.", "was edited"),
    ],
)
def test_a_strangers_impossible_value_is_refused_by_name(tmp_path, sample, path, value, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.open_run(sealed(tmp_path, sample, path, value))


def places(value, path=""):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return [path[1:]] * bool(path) + [place for key, item in items for place in places(item, f"{path}.{key}")]


NEW = ("reply", "reuse", "overruled", "request.notes", "request.left_out", "request.tool", "request.s", "request.p")
PLACES = [(OBSERVED, place) for place in places(json.loads(OBSERVED.read_text()))]
PLACES += [(EXACT, place) for place in places(json.loads(EXACT.read_text())) if place.startswith(NEW)]


@settings(max_examples=40)
@given(st.sampled_from(PLACES), st.sampled_from([None, True, -1, 2**64, 0.5, "", "{x}\x1b[2J", [], [5], {}, {"a": 1}]))
def test_any_sealed_change_is_refused_or_harmless(tmp_path_factory, llama, place, value):
    folder, sample = tmp_path_factory.mktemp("changed"), place[0]
    with suppress(tg.InputError):
        run = tg.Store(folder).import_file(sealed(folder, *place, value))
        assert tg.Store(folder).get("last") == run
        assert "\x1b" not in repr(tg.show(run, steps=sample == OBSERVED))
        assert "\x1b" not in repr(tg.replay(run, llama if sample == EXACT else None))
        assert "\x1b" not in repr(tg.why(run, OBSERVED))
