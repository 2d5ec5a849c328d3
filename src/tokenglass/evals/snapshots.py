"""A run pinned in a file beside a test, and what to say when a later run is not the same."""

import json
import re
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.files import write_whole
from tokenglass.display.phrases import edit
from tokenglass.explain.divergence import whole_answer
from tokenglass.explain.why.why import why
from tokenglass.runs.file import to_data
from tokenglass.runs.reading import read_run_file
from tokenglass.runs.record import Run, hash_of_text

UPDATE = "run pytest with --update-runs"


def snapshot_path(test_file: Path, test: str, label: str) -> Path:
    """Name a test's snapshot. A name changed to suit every file system gains a hash, to stay unique."""
    name = f"{test}.{label}" if label else test
    if not re.fullmatch(r"[a-z0-9_.]{1,80}", name):
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:80].strip('-')}-{hash_of_text(name)[:8]}"
    return test_file.parent / "__runs__" / test_file.stem / f"{name}.json"


def _compared(run: Run, match: str) -> object:
    return whole_answer(run), (run.digest, run.stop_reason) if match == "digest" else None


def _explanation(pinned: Run, run: Run, model: Any) -> str:
    try:
        return repr(why(pinned, run, model=model))
    except TokenglassError as error:
        return f"The answer changed: {edit(pinned.text, run.text)}\nwhy could not find the cause. {error}"


def difference(path: Path, run: object, match: str, model: Any, update: bool) -> str | None:
    """Say how a run differs from its snapshot, or with `update` pin it. One that matches is not rewritten."""
    if not isinstance(run, Run):
        return f"pin_run takes a run, such as model.chat returns, not {run!r:.80}."
    if match not in ("digest", "text"):
        return f"match cannot be {match!r:.80}. Give 'digest' or 'text'."
    if run.kind == "exact" and run.settings.temperature and run.setting_sources.get("seed") == "chosen":
        return "This run's seed was chosen at random, so it would differ every time. Give it seed= or temperature=0."
    try:
        pinned = read_run_file(path).run if path.exists() else None
    except InputError as error:
        if not update:
            return f"{error} To pin this run in its place, {UPDATE}."
        pinned = None
    if pinned and _compared(pinned, match) == _compared(run, match):
        return None
    if update:
        write_whole(path, f"{json.dumps(to_data(run), indent=1, allow_nan=False)}\n".encode())
        return None
    if pinned is None:
        return f"There is no snapshot {path}. To pin this run, {UPDATE}."
    return f"{_explanation(pinned, run, model)}\n\nA is {path}, and B is this run. To pin B, {UPDATE}."
