"""What every result shares: it prints well in a terminal and a notebook, and turns into JSON."""

import io
from collections.abc import Iterable
from dataclasses import fields
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console, RenderableType

from tokenglass.base.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

WIDTH = 100


def console(**options: Any) -> Console:
    """Make a console without markup, so that brackets in a model's text stay."""
    return Console(markup=False, highlight=False, emoji=False, **options)


class Report:
    """A result. Subclasses are dataclasses with `repr=False`, and pass outside text through `text.visible`."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def to_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self, str_keys=True, enc_hook=lambda array: array.tolist())
        return data

    def _recorded(self, colours: str | None = None) -> Console:
        recorder = console(file=io.StringIO(), record=True, width=WIDTH, force_jupyter=False, color_system=colours)
        recorder.print(self)
        return recorder

    def __repr__(self) -> str:
        return "\n".join(line.rstrip() for line in self._recorded().export_text().splitlines())

    def _repr_html_(self) -> str:
        return self._recorded("256").export_html(inline_styles=True, code_format="<pre>{code}</pre>")


def pandas() -> ModuleType:
    try:
        return import_module("pandas")
    except ModuleNotFoundError:
        raise InputError("to_pandas needs pandas. Install it with `pip install pandas`, or use to_data().") from None


class TableReport(Report):
    """A result that is mostly one table."""

    def _table_rows(self) -> Iterable[Any]:
        """Yield each row of the table, as a dataclass or a dict."""
        raise NotImplementedError

    def to_pandas(self) -> "DataFrame":
        """Return the table, with the keys of `to_data` as its columns."""
        return pandas().DataFrame([row if isinstance(row, dict) else as_row(row) for row in self._table_rows()])


def as_row(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
