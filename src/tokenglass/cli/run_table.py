"""Lists of runs and traces, a line each, as wide as the terminal."""

import shutil
from datetime import datetime
from pathlib import PureWindowsPath

from rich.cells import cell_len, set_cell_size

from tokenglass.base.wording import counted
from tokenglass.runs.store.listing import Entry
from tokenglass.runs.store.traces import TraceEntry
from tokenglass.text.visible import harmless


def _cell(text: str, width: int) -> str:
    line = harmless(" ".join(text.split()))
    return set_cell_size(line, width) if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def _started(entry: Entry) -> str:
    moment = datetime.fromisoformat(entry.started).astimezone()
    return f"{moment:%b %d %H:%M}" if moment.year == datetime.now().year else f"{moment:%b %d  %Y}"


def _line(first: Entry, last: Entry, notes: list[str]) -> tuple[str, ...]:
    """A trace goes by its last run, whose answer is the one to show or to give to `why`."""
    notes = [*notes, last.stop_reason] if last.stop_reason in ("cancelled", "error", "refused") else notes
    return last.id, _started(first), PureWindowsPath(last.model).name, first.question, last.answer, ", ".join(notes)


def run_table(entries: list[Entry]) -> str:
    flags = "pinned", "imported", "experiment", "observed"
    return _table("ANSWER", [_line(e, e, [flag for flag in flags if getattr(e, flag)]) for e in entries])


def trace_table(traces: list[TraceEntry]) -> str:
    return _table("LAST ANSWER", [_line(t.first, t.last, [counted(t.requests, "request")]) for t in traces])


def _table(answer: str, rows: list[tuple[str, ...]]) -> str:
    lines = [("ID", "STARTED", "MODEL", "QUESTION", answer, ""), *rows]
    columns = shutil.get_terminal_size((140, 0)).columns
    model, question, note = (max(len(line[n]) for line in lines) for n in (2, 3, 5))
    model = min(model, max(12, (columns - 40) // 3))
    room = max(20, columns - 35 - model - note)
    question = min(question, room // 2)
    widths = (12, 12, model, question, room - question, note)
    return "\n".join("  ".join(map(_cell, line, widths)).rstrip() for line in lines)
