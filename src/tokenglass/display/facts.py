"""Named facts, one to a line."""

from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from tokenglass.text.visible import harmless


def facts(rows: Mapping[str, str | None]) -> Table:
    """A fact with no value is left out."""
    made = Table.grid(padding=(0, 2))
    made.add_column(style="dim", no_wrap=True)
    made.add_column(overflow="fold")
    for name, value in rows.items():
        if value:
            made.add_row(name, Text(harmless(value)))
    return made
