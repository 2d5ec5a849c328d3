"""The list of runs, a line each, as wide as the terminal."""

import shutil
from datetime import datetime
from pathlib import PureWindowsPath

from rich.cells import cell_len, set_cell_size

from tokenglass.runs.store.listing import Entry
from tokenglass.text.visible import harmless


def _cell(text: str, width: int) -> str:

    line = harmless(" ".join(text.split()))
    return set_cell_size(line, width) if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def run_table(entries: list[Entry]) -> str:
    lines, year = [("ID", "STARTED", "MODEL", "QUESTION", "ANSWER", "")], datetime.now().year
    for e in entries:
        notes = [note for note in ("pinned", "imported", "experiment", "observed") if getattr(e, note)]
        if e.stop_reason in ("cancelled", "error"):
            notes.append(e.stop_reason)
        moment = datetime.fromisoformat(e.started).astimezone()
        started = f"{moment:%b %d %H:%M}" if moment.year == year else f"{moment:%b %d  %Y}"
        lines.append((e.id, started, PureWindowsPath(e.model).name, e.question, e.answer, ", ".join(notes)))
    columns = shutil.get_terminal_size((140, 0)).columns
    model, question, note = (max(len(line[n]) for line in lines) for n in (2, 3, 5))
    model = min(model, max(12, (columns - 40) // 3))
    room = max(20, columns - 35 - model - note)
    question = min(question, room // 2)
    widths = (12, 12, model, question, room - question, note)
    return "\n".join("  ".join(map(_cell, line, widths)).rstrip() for line in lines)
