"""How users name a run: the start of its id, `last`, or a run file."""

import os
import re
from pathlib import Path

from tokenglass.base.errors import InputError
from tokenglass.runs.reading import read_run_file
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.runs.store.listing import PREFIX

RunRef = Run | str | os.PathLike[str]
RESPONSE_ID = re.compile("(?:resp_|msg_)?([0-9a-f]{12})")  # as any of the server's APIs gives a run's


def _place(ref: str | os.PathLike[str]) -> Path | str:
    """A file, or a name in the store. A file called `a` wins over the ids that start so; `last` is never a file."""
    if isinstance(ref, os.PathLike):
        return Path(ref)
    if not isinstance(ref, str):
        raise InputError(f"{ref!r:.80} does not name a run. Give a Run, an id, last, or a run file.")
    if ref == "last" or (PREFIX.fullmatch(ref) and not Path(ref).is_file()):
        return ref
    if not os.path.lexists(ref):
        raise InputError(f"There is no run or file named {ref!r:.200}. Give an id, the start of one, last, or a file.")
    return Path(ref)


def open_run(ref: RunRef, *, allow_edited: bool = False) -> Run:
    """The run that an id prefix, `last` or a run file names. An edited file is refused unless `allow_edited`."""
    if isinstance(ref, Run):
        return ref
    place = _place(ref)
    return read_run_file(place, allow_edited=allow_edited).run if isinstance(place, Path) else Store().get(place)


def was_edited(ref: RunRef) -> bool:
    if isinstance(ref, Run) or not isinstance(place := _place(ref), Path):
        return False
    return read_run_file(place, allow_edited=True).edit is not None
