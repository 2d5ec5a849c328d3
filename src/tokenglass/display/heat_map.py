"""A grid of numbers, coloured by their size, in a terminal and in a notebook."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from tokenglass.base.wording import finite
from tokenglass.display.drawing import one_line, percent, sections, title
from tokenglass.display.report import TableReport, pandas

if TYPE_CHECKING:
    from pandas import DataFrame

# Blue for what is above zero and orange for what is below, each from faint to strong.
ABOVE, BELOW = (189, 153, 111, 75), (230, 223, 215, 208)
FAINTEST, WIDEST = 0.05, 14  # a share of the largest value; characters of a label


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HeatMap(TableReport):
    title: str
    row_name: str
    column_name: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]  # [rows, columns]; NaN where there is none
    unit: str  # probability, share or logit
    labels: tuple[tuple[str, ...], ...] | None = None  # what each cell shows, if not its value
    notes: tuple[str, ...] = ()

    def top(self, count: int = 10) -> list[tuple[str, str, float]]:
        """Return the row, column and value of the cells that lie furthest from zero, the furthest first."""
        cells = [
            (self.rows[i], self.columns[j], float(v)) for (i, j), v in np.ndenumerate(self.values) if not np.isnan(v)
        ]
        return sorted(cells, key=lambda cell: -abs(cell[2]))[:count]

    def to_data(self) -> dict[str, Any]:
        data: dict[str, Any] = finite(super().to_data())
        return data

    def to_pandas(self) -> "DataFrame":
        frame = pandas().DataFrame(self.values, self.rows, self.columns)
        return frame.rename_axis(index=self.row_name, columns=self.column_name)

    def _number(self, value: float) -> str:
        if math.isnan(value):
            return ""
        if self.unit == "logit":
            return f"{round(value, 2) + 0.0:.2f}"
        return percent(value) if self.unit == "probability" and value >= 0.001 else f"{round(100 * value)}%"

    def _cells(self) -> Iterator[list[tuple[str, float, float]]]:
        """Yield each row's cells: a text, the value, and its strength from -1 to 1."""
        known = np.nan_to_num(self.values)
        strengths = known / (1 if self.unit == "probability" else np.abs(known).max() or 1)
        for i, row in enumerate(self.values.tolist()):
            texts = self.labels[i] if self.labels else map(self._number, row)
            yield list(zip(texts, row, strengths[i].tolist(), strict=True))

    def __rich__(self) -> RenderableType:
        rows = [[_coloured(text, strength) for text, _, strength in cells] for cells in self._cells()]
        corner = f"{self.row_name} \\ {self.column_name}"
        grid = _Wrapped(
            [corner, *self.rows], [[_short(name), *cells] for name, *cells in zip(self.columns, *rows, strict=True)]
        )
        notes = Group(*(Text(one_line(note), "dim") for note in self.notes)) if self.notes else None
        return sections(title(one_line(self.title)), grid, notes)

    def _repr_html_(self) -> str:
        def tag(name: str, text: str, style: str = "", more: str = "") -> str:
            style = f"padding: 2px 5px; font-family: monospace; white-space: pre; {style}"
            return f'<{name} style="{style}"{more}>{html.escape(one_line(text))}</{name}>'

        lines = ["".join(tag("th", name) for name in (f"{self.row_name} \\ {self.column_name}", *self.columns))]
        for name, cells in zip(self.rows, self._cells(), strict=True):
            lines.append(tag("th", name))
            for text, value, strength in cells:
                colour = f"rgba({'74, 130, 234' if strength > 0 else '235, 125, 25'}, {0.8 * abs(strength):.2f})"
                lines[-1] += tag("td", text, f"background: {colour}", f' title="{html.escape(self._number(value))}"')
        rows = "".join(f"<tr>{line}</tr>" for line in lines)
        notes = "".join(f"<p>{html.escape(one_line(note))}</p>" for note in self.notes)
        heading = f"<p><b>{html.escape(one_line(self.title))}</b></p>"
        table = f'<table style="border-collapse: collapse">{rows}</table>'
        return f'{heading}<div style="overflow-x: auto">{table}</div>{notes}'


def _short(text: str, style: str = "dim") -> Text:
    made = Text(one_line(text), style)
    made.truncate(WIDEST, overflow="ellipsis")
    return made


def _coloured(text: str, strength: float) -> Text:
    shades = ABOVE if strength > 0 else BELOW
    shade = shades[min(len(shades) - 1, int(abs(strength) * len(shades)))]
    return _short(text, f"black on color({shade})" if abs(strength) >= FAINTEST else "dim")


@dataclass(frozen=True)
class _Wrapped:
    """A table that goes on below itself, with the names of its rows again, where the terminal is too narrow."""

    names: list[str]
    columns: list[list[Text]]  # each with its heading first

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        names = [Text(one_line(name), "dim") for name in self.names]
        room, blocks, used = options.max_width - max(map(cell_len, self.names)), list[list[list[Text]]](), math.inf
        for column in self.columns:
            width = 1 + max(cell.cell_len for cell in column)
            if (used := used + width) > room:
                blocks, used = [*blocks, []], width
            blocks[-1].append(column)
        for n, block in enumerate(blocks):
            table = Table.grid(padding=(0, 1))
            for justified in range(len(block) + 1):
                table.add_column(justify="right" if justified else "left", overflow="fold")
            for row in zip(names, *block, strict=True):
                table.add_row(*row)
            yield from ([""] if n else [])
            yield table
