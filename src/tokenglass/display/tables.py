"""The plain tables in which `why` lays out its evidence. Every string is made harmless on its way in."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenglass.display.drawing import one_line
from tokenglass.text.visible import harmless


def line(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def grid(rows: Iterable[Sequence[str | Text]], header: Sequence[str] = (), right: Collection[int] = ()) -> Table:
    cells = [[cell if isinstance(cell, Text) else line(cell) for cell in row] for row in rows]
    table = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False)
    for n in range(len(cells[0])):
        table.add_column(line(header[n]) if header else "", justify="right" if n in right else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    return table


def section(title: str, body: RenderableType) -> Group:
    return Group(Text(), line(title, "bold"), Padding(body, (0, 0, 0, 2), expand=False))


def facts(rows: Mapping[str, str | None]) -> Table:
    """Tabulate the names that have a value."""
    made = Table.grid(padding=(0, 2))
    made.add_column(style="dim", no_wrap=True)
    made.add_column(overflow="fold")
    for name, value in rows.items():
        if value:
            made.add_row(name, Text(harmless(value)))
    return made
