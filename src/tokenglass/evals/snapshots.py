"""Runs pinned in a file beside a test, and what to say when later ones are not the same."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.wording import counted
from tokenglass.display.phrases import edit
from tokenglass.evals.snapshot_file import Pinned, read_snapshot, write_snapshot
from tokenglass.explain.divergence import whole_answer
from tokenglass.explain.why.why import why
from tokenglass.inspect.timeline import TRACE_NAME, Timeline
from tokenglass.runs.lookup import RESPONSE_ID
from tokenglass.runs.record import Run, hash_of_text
from tokenglass.runs.store import Store

UPDATE = "run pytest with --update-runs"


def snapshot_path(test_file: Path, test: str, label: str) -> Path:
    """Name a test's snapshot. A name changed to suit every file system gains a hash, to stay unique."""
    name = f"{test}.{label}" if label else test
    if not re.fullmatch(r"[a-z0-9_.]{1,80}", name):
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:80].strip('-')}-{hash_of_text(name)[:8]}"
    return test_file.parent / "__runs__" / test_file.stem / f"{name}.json"


def _runs_of(given: Any) -> list[Run]:
    """Find the runs of a run, a client's response, an id, a trace, or a list of those."""
    if isinstance(given, Run):
        return [given]
    if isinstance(given, list | tuple) and given:
        return [run for one in given for run in _runs_of(one)]
    if isinstance(given, Timeline):
        whole = Store().trace_members(given.run) if len(given.requests) < given.length else None
        return _runs_of(whole or [request.run for request in given.requests])
    name = (
        given if isinstance(given, str) else given.get("id") if isinstance(given, Mapping) else getattr(given, "id", 0)
    )
    if isinstance(name, str) and TRACE_NAME.fullmatch(name) and (members := Store().trace_members(name)):
        return _runs_of(members)
    if not (isinstance(name, str) and (found := RESPONSE_ID.fullmatch(name))):
        raise InputError(f"pin_run takes a run, a response of tokenglass's, its id, or a trace, not {given!r:.80}.")
    with suppress(InputError):
        return [Store().get(found[1])]
    raise InputError(f"Run {found[1]} is not in {Store().path}. Let the server record, with the same TOKENGLASS_HOME.")


def _compared(pinned: Pinned, match: str) -> object:
    return pinned.answer, (pinned.digest, pinned.stop_reason) if match == "digest" else None


def _explanation(pinned: Pinned, run: Run, model: Any) -> str:
    try:
        earlier, models = pinned.rebuilt(run, model)
        return repr(why(earlier, run, model=models or None))
    except TokenglassError as error:
        answer = whole_answer(run)
        changed = (
            "The answer is the same"
            if answer == pinned.answer
            else f"The answer changed: {edit(pinned.answer, answer)}"
        )
        return f"{changed}\nwhy could not find the cause. {error}"


def _first_difference(pinned: Sequence[Pinned], runs: Sequence[Run], match: str, model: Any) -> str | None:
    """Explain the first request whose answer changed, or else the first that changed at all."""
    lengths = f"The snapshot has {counted(len(pinned), 'request')}, and this has {len(runs):,}.\n"
    told = lengths * (len(pinned) != len(runs))
    for way in dict.fromkeys(("text", match)):
        for number, (old, run) in enumerate(zip(pinned, runs, strict=False), 1):
            if _compared(old, way) != _compared(Pinned.of(run), way):
                place = f"Request {number} of {len(runs)} differs.\n" * (len(runs) > 1)
                return told + place + _explanation(old, run, model)
    return told.strip() or None


def difference(path: Path, given: object, match: str, model: Any, update: bool) -> str | None:
    """Say how runs differ from their snapshot, or with `update` pin them. One that matches is not rewritten."""
    try:
        runs = _runs_of(given)
    except InputError as error:
        return str(error)
    if match not in ("digest", "text"):
        return f"match cannot be {match!r:.80}. Give 'digest' or 'text'."
    if any(r.kind == "exact" and r.settings.temperature and r.setting_sources.get("seed") == "chosen" for r in runs):
        remedy = "Give it seed= or temperature=0, or start the server with --seed."
        return f"This run's seed was chosen at random, so it would differ every time. {remedy}"
    try:
        pinned = read_snapshot(path) if path.exists() else []
    except InputError as error:
        if not update:
            return f"{error} To pin this run in its place, {UPDATE}."
        pinned = []
    if [_compared(old, match) for old in pinned] == [_compared(Pinned.of(run), match) for run in runs]:
        return None
    if update:
        write_snapshot(path, [Pinned.of(run) for run in runs])
        return None
    if not pinned:
        return f"There is no snapshot {path}. To pin this run, {UPDATE}."
    return f"{_first_difference(pinned, runs, match, model)}\n\nA is {path}, and B is this run. To pin B, {UPDATE}."
