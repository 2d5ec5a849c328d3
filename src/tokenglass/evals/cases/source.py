"""Reading all the cases of a file or a list, one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid
from tokenglass.evals.cases.case import CHECKS, MEASURES, Case, Reading, case_of, named
from tokenglass.evals.cases.columns import Columns
from tokenglass.evals.cases.rows import ASKING, Row, json_rows, json_values, table_rows

MOST_CASES, MOST_NAMES = 1_000_000, 1000  # names of columns that are remembered, for a message
Cases = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


def source_name(cases: Cases) -> str:
    return os.fspath(cases) if isinstance(cases, str | os.PathLike) else "the list of cases"


def _in_a_header(columns: Columns) -> list[str]:
    """Return the names by which a table's header is found."""
    asking = [columns.renamed.get(name, name) for name in ASKING]
    filling = sorted(columns.template.columns) if columns.template else []
    return [*filling, *asking, *columns.renamed.values(), *(("id", *CHECKS, *MEASURES) if columns.for_target else ())]


def _unused(case: Case, given: Iterable[str], reading: Reading) -> set[str]:
    """Return the columns of a case that nothing reads. A Python function may read any."""
    columns, template = reading.columns, reading.columns.template
    asking = {"prompt", *(columns.renamed.get(name, name) for name in ASKING)}
    if template and {*given} & {*ASKING} - {*columns.renamed.values()} and not asking & template.columns:
        raise InputError(f"{template.name} leaves out the case's own prompt. Put {{{{ prompt }}}} in it.")
    if reading.checked_elsewhere or case.python or columns.for_target:
        return set()
    measured = {"close_to", "tolerance"} if case.close_to else set()
    measured |= {"similar_to", "min_similarity"} if case.similar_to else set()
    return case.extra.keys() - columns.used - measured - ({"rubric"} if case.rubric else set())


def read_cases(cases: Cases, reading: Reading | None = None) -> Iterator[Case]:
    if isinstance(cases, Mapping) or not isinstance(cases, str | os.PathLike | Iterable):
        raise invalid("cases", cases, "the path of a file, or a list of dicts")
    reading, source, count = reading or Reading(), source_name(cases), 0
    known, found, own, unused = _in_a_header(reading.columns), set[str](), set[str](), set[str]()
    rows: Iterable[Row] = read_rows(Path(cases), known) if isinstance(cases, str | os.PathLike) else enumerate(cases, 1)
    too_many = InputError(f"{source} holds more than the limit of {MOST_CASES:,} cases. Split it.")
    if isinstance(cases, str | os.PathLike) and plainly_more_rows(Path(cases), MOST_CASES, known):
        raise too_many
    for count, (line, row) in enumerate(rows, 1):
        if count > MOST_CASES:
            raise too_many
        try:
            case = case_of(line, given := named(row), reading)
            names = {*given, *(new for new, old in reading.columns.renamed.items() if old in given)}
            new = sorted(_unused(case, names, reading) - unused)
        except (InputError, RecursionError) as error:
            raise bad_line(source, line, error if isinstance(error, InputError) else "It nests too deeply.") from None
        names |= {"prompt"} if "messages" in names else set()
        found |= names if len(found) < MOST_NAMES else names & reading.columns.used
        own |= case.extra.keys() & found
        if new and len(unused) < 20:
            unused.update(new)
            hint = " A rubric needs --grader." if "rubric" in new else ""
            cause = f"Not a check or a setting, and so not used: {', '.join(new):.200}.{hint}"
            announce(str(bad_line(source, line, cause)))
        yield case
    if not count:
        raise InputError(f"There are no cases in {source}. Add one, with a prompt and a check such as contains.")
    reading.columns.require_all(source, found, own)


def read_rows(path: Path, known: Sequence[str] = ASKING) -> Iterator[Row]:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return json_rows(path)
        case ".json":
            return json_values(path)
        case ".csv" | ".tsv":
            return table_rows(path, known)
        case ".yaml" | ".yml":
            from tokenglass.evals.cases.yaml_rows import yaml_rows

            return yaml_rows(path)
    raise InputError(f"{path} does not end in .jsonl, .json, .csv, .tsv or .yaml. Save the cases as one of those.")


def plainly_more_rows(path: Path, most: int, known: Sequence[str] = ASKING) -> bool:
    """Whether a quick count finds too many rows. It skips a pipe, which is read once, and slow YAML."""
    breaks = 0
    with suppress(OSError):  # the reader says what is wrong
        if path.suffix.lower() not in (".yaml", ".yml") and path.is_file():
            with path.open("rb") as stream:
                breaks = sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 20), b""))
    return breaks >= most and any(islice(read_rows(path, known), most, None))
