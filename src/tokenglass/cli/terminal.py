"""Writing to a terminal. Text from models and files is shown, never obeyed."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tokenglass.text.visible import harmless

if TYPE_CHECKING:
    from tokenglass.display.report import Report


def write_answer(text: str) -> None:
    """A pipe or file gets the text as it is."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def tell(message: str) -> None:
    """One line on stderr."""
    print(harmless(message).replace("\n", "\\n"), file=sys.stderr, flush=True)


def write_report(report: "Report", as_json: bool) -> None:
    from tokenglass.display.report import console

    if as_json:
        write_json(report.to_data())
    else:
        console().print(report)


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[int, int], None]]:
    """Gives `show(done, total)`. The bar is drawn on stderr, if that is a terminal, and leaves no trace."""
    from rich.progress import Progress

    from tokenglass.display.report import console

    with Progress(console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(name, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
