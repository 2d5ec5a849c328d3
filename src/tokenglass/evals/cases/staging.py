"""Copying all cases into the result's database first, so a bad one is found at once and the file is read once."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection

import msgspec

from tokenglass.base.files import bad_line
from tokenglass.base.notices import announce
from tokenglass.evals.cases.case import Case
from tokenglass.runs.record import hash_of_text
from tokenglass.runs.versions import written_fields

BLOCK, MOST_BLOCKS = 32, 2048  # characters
MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class Staged:
    hash: str
    functions: dict[str, int]  # each Python check that cases name, with a line that names it
    choices_at: int | None  # a line with choices
    measures: frozenset[str]  # which of similar_to and rubric some case has
    instructed: int  # cases with a system prompt of their own
    columns: tuple[str, ...]  # the names of the file's own


def _prefix_key(case: Case) -> bytes:
    """Return a short key that sorts prompts with a common prefix side by side."""
    text = json.dumps([case.system, case.tools, case.documents, case.prompt], ensure_ascii=False)[: BLOCK * MOST_BLOCKS]
    return b"".join(zlib.crc32(text[n : n + BLOCK].encode()).to_bytes(4) for n in range(0, len(text), BLOCK))


def _key(db: Connection, case: Case, source: str) -> str:
    """Key a case by its id, or else its prompt, so that it keeps its seed when others come and go."""
    text = case.known_by or json.dumps(case.prompt, sort_keys=True)
    name = f"id {case.id}" if case.id is not None else hash_of_text(text)[:24]
    query = "INSERT INTO seen VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1"
    db.execute(query, [name, case.line])
    line, times = db.execute("SELECT line, times FROM seen WHERE name = ?", [name]).fetchone()
    if times > 1 and case.id is not None:
        raise bad_line(source, case.line, f"The id {case.id!r:.80} is on line {line} too. Give each case its own.")
    return name if times == 1 else f"{name} {times}"


def stage(db: Connection, cases: Iterable[Case], source: str, raw: bool) -> Staged:
    content, functions, choices_at = hashlib.sha256(), dict[str, int](), None
    measures, instructed, columns = set[str](), 0, dict[str, None]()
    db.execute("CREATE TEMP TABLE seen (name TEXT PRIMARY KEY, line INTEGER, times INTEGER)")
    for number, case in enumerate(cases):
        if raw and (case.system is not None or case.tools or not isinstance(case.prompt, str)):
            cause = "Messages, a system prompt and tools need the chat template, which raw switches off."
            raise bad_line(source, case.line, cause)
        if case.python is not None:
            functions.setdefault(case.python, case.line)
        if case.choices and choices_at is None:
            choices_at = case.line
            if raw and not case.question[-1].isspace() and case.choices[0][0].isalnum():
                announce(str(bad_line(source, case.line, "A choice follows a raw prompt with no space put between.")))
        measures |= {name for name in ("similar_to", "rubric") if getattr(case, name)}
        instructed += case.instructed
        columns |= dict.fromkeys(case.columns or ())
        if len(columns) > MOST_COLUMNS:
            raise bad_line(source, case.line, f"The cases have over {MOST_COLUMNS:,} columns in all. Keep fewer.")
        body = msgspec.json.encode(fields := written_fields(case))
        content.update(msgspec.json.encode({name: value for name, value in fields.items() if name != "columns"}))
        db.execute("INSERT INTO cases (number, key) VALUES (?, ?)", [number, _key(db, case, source)])
        db.execute("INSERT INTO waiting VALUES (?, ?, ?)", [number, _prefix_key(case), body])
    return Staged(content.hexdigest(), functions, choices_at, frozenset(measures), instructed, tuple(columns))
