import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.runs.file import checksum_of
from tokenglass.runs.lookup import was_edited

SAMPLE = Path(__file__).parents[1] / "samples" / "run-1.json"
GONE = object()


def changed(file, path, value, *, seal=True):
    """The sample with one value replaced, under a fresh checksum if `seal`."""
    holder = data = json.loads(SAMPLE.read_text())
    *outer, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    for key in outer:
        holder = holder[key]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    file.write_text(json.dumps(data | ({"checksum": checksum_of(data)} if seal else {})))
    return file


def test_format_1_opens_and_its_run_is_made_again(llama):
    run = tg.open_run(SAMPLE)
    assert (run.id, run.settings.logit_bias, run.settings.stop) == ("a1a1a1a1a1a1", {9: -1e30}, ("zz",))
    written, stored = json.loads(tg.to_json(run)), json.loads(SAMPLE.read_text())
    assert (written.keys(), written["format"], written["request"]) == (stored.keys(), 1, stored["request"])
    again = llama.start(llama.prepare(run.request, vars(run.settings))).run
    assert (again.prompt, again.steps, again.text, again.digest) == (run.prompt, run.steps, run.text, run.digest)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_reformatting_is_no_edit(tmp_path, encoding):
    data = json.loads(SAMPLE.read_text(), parse_float=lambda n: int(float(n)) if n.endswith(".0") else float(n))
    text = json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    assert tg.open_run(tmp_path / "r.json") == tg.open_run(SAMPLE)


def test_a_file_from_before_an_optional_field_keeps_its_checksum(tmp_path):
    older = tg.open_run(changed(tmp_path / "r.json", "numerics.cache", GONE))
    assert tg.to_json(older) == tg.to_json(tg.open_run(SAMPLE))


@pytest.mark.parametrize(
    ("path", "value", "seal", "cause"),
    [
        ("text", "750", False, "checksum does not match"),
        ("checksum", GONE, False, "checksum is missing"),
        ("steps.1.id", 7, False, "checksum does not match"),
        ("steps.1.id", 7, True, "digest does not match"),
        ("usage.completion_tokens", 9, True, "usage does not match"),
        ("prompt.parts.1.tokens", [3, 9999], True, "parts do not cover"),
        ("prompt.parts.1.hash", "0", True, "does not match the hashes"),
    ],
)
def test_an_edited_file_opens_only_when_allowed(tmp_path, path, value, seal, cause):
    file = changed(tmp_path / "r.json", path, value, seal=seal)
    with pytest.raises(tg.InputError, match=f"was edited: .*{cause}"):
        tg.open_run(file)
    assert tg.open_run(file, allow_edited=True).id == "a1a1a1a1a1a1"
    assert was_edited(file)
    assert not was_edited(SAMPLE)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("format", 6, "newer format 6.*Upgrade"),
        ("format", "1", "format must be a whole number"),
        ("format", 0, "format must be a whole number"),
        ("numerics.rounding", "new", "numerics.rounding.*newer"),
        ("steps.2.top.0.rank", 1, r"steps\[2\].top\[0\].rank.*newer"),
        ("steps", GONE, "missing required field steps"),
        ("steps.0.id", "7", r"expected int, got str at steps\[0\].id"),
        ("steps.0.id", 2**70, r"steps\[0\].id is out of range"),
        ("steps.0.token", [300], r"steps\[0\].token is out of range"),
        ("steps.3.logprob", 0.5, r"steps\[3\].logprob is out of range"),
        ("steps.0.logprob", float("nan"), "not a finite number"),
        ("steps.0.draw", 1, "draw is out of range"),
        ("steps.0.probability", 10**400, "probability"),
        ("steps.0.interval", [0.9, 0.1], "interval is out of range"),
        ("settings.top_p", 2, "top_p cannot be 2"),
        ("prompt.tokens", [], "differ in length"),
        ("id", "../../x", "12 hex digits"),
        ("text", "\ud800", "text is not valid Unicode"),
        ("request.text", "both", "exactly one of"),
        ("request.messages.0.content", 5, "needs a role and a content"),
        ("request.date", "soon", "not a date"),
        ("request.variables.x", json.loads("[" * 99 + "]" * 99), "nests more than"),
        ("timing.started", "0001-01-01T00:00+14:00", "timing is out of range"),
    ],
)
def test_a_malformed_file_is_refused_under_any_checksum(tmp_path, path, value, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.open_run(changed(tmp_path / "r.json", path, value), allow_edited=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"The sky is blue.\n", "is not a run file"),
        (b'{"format": 1, "rules": []}', "not a run file"),
        (b'{"format": 6}', "newer format"),
        (SAMPLE.read_bytes()[:3000], "cut off"),
        (SAMPLE.read_bytes() * 2, "more than one JSON value"),
        (SAMPLE.read_text().encode("utf-16")[:3001], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(tg.InputError, match=cause):
        tg.open_run(tmp_path / "r.json")


def paths(value, path=""):
    items = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    return [path[1:]] * bool(path) + [p for key, item in items if key != "9" for p in paths(item, f"{path}.{key}")]


@given(
    path=st.sampled_from(paths(json.loads(SAMPLE.read_text()))),
    value=st.sampled_from([GONE, None, True, -1, 0, 2**64, 0.5, 1e300, "", "\x1b[2J", [], [[]], [-1, 5], {}, {"a": 1}]),
)
def test_any_sealed_change_is_refused_or_survives_the_store(tmp_path_factory, path, value):
    folder = tmp_path_factory.mktemp("changed")
    store = tg.Store(folder)
    try:
        run = store.import_file(changed(folder / "r.json", path, value))
    except tg.InputError as error:
        assert "r.json" in str(error)
        assert store.runs() == []
    else:
        assert store.get("last") == run


def test_a_notebook_shows_the_answer_as_text():
    html = replace(tg.open_run(SAMPLE), text="<script>\x1b", stop_reason="<b>")._repr_html_()
    assert "&lt;script&gt;\\x1b" in html
    assert "stopped by &lt;b&gt;" in html
