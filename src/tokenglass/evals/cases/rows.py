"""A file of cases as rows of fields, each with its line. JSON Lines and CSV are read a line at a time."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import (
    JSON_LIMIT,
    TEXT_LIMIT,
    bad_line,
    json_fault,
    json_lines,
    read_lines,
    read_text,
    reading,
)
from tokenglass.base.notices import announce

Row = tuple[int, Any]
ASKING = ("prompt", "messages")
TITLE_LINES = 20  # how far down a table's header may be
_BETWEEN_CASES = re.compile(r"[\s,]*")


class Bare(str):
    """A value that was written without quotes. Its field decides whether 1.10 or `no` is text."""


def field_name(written: object) -> str:
    return re.sub(r"[\s-]+", "_", str(written).replace("\ufeff", "").strip().lower())


def lines_of(path: Path) -> Iterator[str]:
    with reading(path) as stream:
        yield from read_lines(stream.read, str(path))


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"{key:.80} is given twice. Give it once, with a list if it needs several values.")
        found[key] = value
    return found


DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=Bare, parse_int=Bare, parse_constant=Bare)


def json_rows(path: Path) -> Iterator[Row]:
    """Read JSON Lines, or a list or indented objects that were saved under that suffix."""
    lines, peek = tee(lines_of(path))
    first = next((text for line in peek if (text := line.lstrip("\ufeff").strip())), "")
    del peek  # or every line would be kept for it
    yield from json_values(path) if first.startswith("[") or first == "{" else json_lines(lines, path, DECODER)


def json_values(path: Path) -> Iterator[Row]:
    """Read one list of cases, or cases that follow one another, in any layout."""
    text = read_text(path, JSON_LIMIT).rstrip()
    listed = text.lstrip().startswith("[")
    if listed and not text.endswith("]"):
        raise bad_line(path, text.count("\n") + 1, "The list of cases does not end with ]. Mend it.")
    place, end, line, counted = text.index("[") + 1 if listed else 0, len(text) - listed, 1, 0
    while (gap := _BETWEEN_CASES.match(text, place)) and gap.end() < end:
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        try:
            value, place = DECODER.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise bad_line(path, getattr(error, "lineno", line), json_fault(error)) from None
        yield line, value


def _header(first: list[str], source: str, known: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the number of lines above the header, its separator, and its cells. It has one of the `known`."""
    for above, line in enumerate(first):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            cells = next(csv.reader([line.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True), [])
            if set(known) & set(map(field_name, cells)):
                return above, separator, cells
    remedy = "Put a header row above the cases, such as prompt,contains, or name yours with --column prompt=HEADER."
    raise InputError(f"{source} has no column named {known[0]:.80}. {remedy}")


def table_rows(path: Path, known: Sequence[str] = ASKING) -> Iterator[Row]:
    source, lines = str(path), lines_of(path)
    csv.field_size_limit(max(csv.field_size_limit(), TEXT_LIMIT))
    first = list(islice(lines, TITLE_LINES))
    above, separator, header = _header(first, source, known)
    if any(line.strip(f"{separator} \r\n") for line in first[:above]):
        announce(f"The header of {source} is on line {above + 1}. What is above it is not read as cases.")
    names = [field_name(cell) for cell in header]
    spaced = f"{separator} " in first[above]
    reader = csv.reader(chain(first[above + 1 :], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    warned = False
    while True:
        line = above + 2 + reader.line_num
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            cause = f"Its quotes do not match ({error}). Close the cell's quotes, and double any quote inside it."
            raise bad_line(source, line, cause) from None
        if [field_name(cell) for cell in cells] == names:  # tables that were joined
            continue
        filled = [(names[n] if n < len(names) else "", Bare(cell)) for n, cell in enumerate(cells) if cell.strip()]
        if stray := next((cell for name, cell in filled if not name), None):
            remedy = f"Name its column, or put quotes round a cell that holds {separator!r}."
            raise bad_line(source, line, f"The cell {stray[:40]!r} is under no heading. {remedy}")
        if not warned and any(cell != cell.strip() or "\r" in cell for _, cell in filled):
            warned = True
            cause = "A cell has white space at an end, or a carriage return. Cells are used exactly as written."
            announce(str(bad_line(source, line, cause)))
        try:
            if filled:
                yield line, unique_keys(filled)
        except InputError as error:
            raise bad_line(source, line, error) from None
