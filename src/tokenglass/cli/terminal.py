"""Writing to a terminal. Control characters from models and files are escaped."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tokenglass.text.visible import harmless

if TYPE_CHECKING:
    from tokenglass.display.report import Report


def write_answer(text: str) -> None:
    """Write to stdout: escaped for a terminal, and as it is for a pipe or file."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def tell(message: str) -> None:
    """Print one line on stderr."""
    print(harmless(message).replace("\n", "\\n"), file=sys.stderr, flush=True)


def write_result(data: Any, text: str, as_json: bool, if_empty: str = "") -> None:
    """Print `data` as JSON, or else `text`. If there is no text, `if_empty` goes to stderr."""
    if as_json:
        write_json(data)
    elif text:
        print(harmless(text))
    else:
        tell(if_empty)


def write_report(report: "Report", as_json: bool) -> None:
    from tokenglass.display.report import console

    if as_json:
        write_json(report.to_data())
    else:
        console().print(report)


@contextmanager
def progress_bar(name: str = "") -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, what=name)`. A bar appears with the first call, on a terminal, and leaves no trace."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    from tokenglass.display.report import console

    columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    merged = sys.stdout is sys.stderr  # as in `eval`: what is printed then must go above the bar
    bar = Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=merged)
    task = bar.add_task("")

    def show(done: int, total: int, what: str = name) -> None:
        if sys.stderr.isatty():
            bar.update(task, completed=done, total=total, description=harmless(what).replace("\n", " ")[:60])
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
