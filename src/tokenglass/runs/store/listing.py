"""Finding runs: by name, by the words in them, and by their tags, model and time."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from sqlite3 import Connection
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.moments import moment_of
from tokenglass.runs.store.contents import and_holders
from tokenglass.runs.store.rows import OBSERVED_HASH
from tokenglass.runs.tags import as_tags
from tokenglass.text.question import END, question_within

PREFIX = re.compile("(?:resp_|msg_)?([0-9a-fA-F]{1,12})")  # as Responses and Anthropic's API give an id
PREVIEW, MOST_WORDS, LONGEST_SEARCH, SHORTEST_ID = 200, 32, 1000, 6
_TERM = re.compile(r'"([^"]+)"|(\S+)')
_INVALID = re.compile("[\0\ud800-\udfff]")
# The index splits at spaces and punctuation. It is no help for Thai, Lao, Burmese, Khmer, Chinese, Japanese or emoji.
_UNINDEXED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u2e80-\u9fff\uf900-\ufaff\U0001f000-\U0003ffff]"
)


@dataclass(frozen=True)
class Entry:
    """A line of a listing. `question`, without any passages around it, and `answer` are cut to 200 characters."""

    id: str
    parent: str | None
    started: str
    model: str
    question: str
    answer: str
    steps: int
    stop_reason: str
    pinned: bool
    imported: bool
    experiment: bool
    observed: bool = False
    tags: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Filter:
    """What a listed run must have. `Store.runs` describes the fields."""

    search: str | None = None
    pinned: bool = False
    experiments: bool = False
    model: str | None = None
    model_contains: str | None = None
    stop_reason: str | None = None
    parent: str | None = None
    tags: Mapping[str, str] | None = None
    since: datetime | str | None = None


def find(db: Connection, name: str) -> int:
    """The number of the run that `last`, an id or the start of one names."""
    if name == "last":
        if found := db.execute("SELECT number FROM runs WHERE experiment = 0 ORDER BY number DESC LIMIT 1").fetchone():
            return int(found[0])
        raise InputError("There is no last run: the store holds none. Make one with `tokenglass run`.")
    if not isinstance(name, str) or not (start := PREFIX.fullmatch(name)):
        raise InputError(f"{name!r:.80} does not name a stored run. Give an id, the start of one, or last.")
    query = "SELECT number, id FROM runs WHERE id >= :start AND id < :start || 'g' LIMIT 4"
    matches = db.execute(query, {"start": start[1].lower()}).fetchall()
    if not matches:
        raise InputError(f"No stored run has an id that starts with {name}. List them with `tokenglass runs`.")
    if len(matches) > 1:
        ids = ", ".join(match[1] for match in matches[:3]) + (" and more" if len(matches) > 3 else "")
        raise InputError(f"Several runs have an id that starts with {name}: {ids}. Give more of the id.")
    return int(matches[0][0])


def _terms(search: str) -> list[str]:
    if not isinstance(search, str) or len(search) > LONGEST_SEARCH or _INVALID.search(search):
        raise InputError(f"A search must be valid text of at most {LONGEST_SEARCH:,} characters. Give a few words.")
    terms = [quoted or word for quoted, word in _TERM.findall(search)]
    if not 0 < len(terms) <= MOST_WORDS:
        raise InputError(f"A search takes 1 to {MOST_WORDS} words. Give a few.")
    return terms


def id_prefix(term: str) -> str | None:
    """Return a word of a search as the start of an id, if it could be one. A short one would match by chance."""
    match = PREFIX.fullmatch(term)
    return match[1].lower() if match and len(match[1]) >= SHORTEST_ID else None


def _is_indexed(term: str) -> bool:
    return not _UNINDEXED.search(term) and any(character.isalnum() for character in term)


def _holding(term: str) -> tuple[str, str]:
    """A query for the contents that hold a term, and its argument. A term is never read as FTS5's syntax."""
    if not _is_indexed(term):
        return "SELECT number FROM contents WHERE typeof(content) = 'text' AND instr(content, ?)", term
    return "SELECT rowid FROM words WHERE words MATCH ?", '"' + term.replace('"', '""') + '"*'


def texts_found(db: Connection, phrase: str) -> list[str]:
    """Return the stored texts in which a search for a phrase finds it through the index."""
    if len(phrase) > LONGEST_SEARCH or _INVALID.search(phrase) or not _is_indexed(phrase):
        return []
    query, argument = _holding(phrase)
    return [text for (text,) in db.execute(f"SELECT content FROM contents WHERE number IN ({query})", [argument])]


def _conditions(wanted: Filter) -> Iterator[tuple[str, ...]]:
    """Yield conditions on the table of runs, each followed by its arguments."""
    yield ("pinned" if wanted.pinned else "1" if wanted.experiments else "experiment = 0",)
    for term in [] if wanted.search is None else _terms(wanted.search):
        query, argument = _holding(term)
        holding = f"WITH RECURSIVE {and_holders('found', query)} SELECT content FROM found"
        in_texts = f"SELECT run FROM uses WHERE searched AND content IN ({holding})"
        if start := id_prefix(term):
            yield (
                f"number IN ({in_texts} UNION SELECT number FROM runs WHERE id >= ? AND id < ?)",
                argument,
                start,
                f"{start}g",
            )
        else:
            yield f"number IN ({in_texts})", argument
    for column in ("model", "stop_reason", "parent"):
        if (value := getattr(wanted, column)) is not None:
            yield f"{column} = ?", value
    if wanted.model_contains is not None:
        yield "instr(lower(model), lower(?))", _INVALID.sub("?", wanted.model_contains)
    for key, value in (as_tags(wanted.tags) or {}).items():
        yield "number IN (SELECT run FROM tags WHERE key = ? AND value = ?)", key, value
    if wanted.since is not None:
        yield "julianday(started) >= julianday(?)", moment_of("since", wanted.since).isoformat()


def where(wanted: Filter) -> tuple[str, list[str]]:
    conditions = list(_conditions(wanted))
    return " AND ".join(own[0] for own in conditions), [argument for own in conditions for argument in own[1:]]


def sql_limit(limit: int | None) -> int:
    if limit is not None and (type(limit) is not int or not 0 < limit < 2**63):
        raise InputError(f"limit cannot be {limit!r:.80}. Give a whole number from 1.")
    return limit or -1


def entries(db: Connection, condition: str, arguments: Sequence[Any], limit: int | None) -> list[Entry]:
    """List the runs that meet a condition, newest first."""
    ends = f"iif(length(content) > {2 * END}, substr(content, 1, {END}) || substr(content, -{END}), content)"
    question = f"(SELECT {ends} FROM contents WHERE number = question)"
    answer = f"(SELECT substr(content, 1, {PREVIEW}) FROM contents WHERE number = answer)"
    label = "(SELECT number FROM contents WHERE hash = ?)"
    observed = f"EXISTS (SELECT 1 FROM uses WHERE run = runs.number AND content = {label})"
    tags = "(SELECT json_group_object(key, value) FROM tags WHERE run = runs.number)"
    found = db.execute(
        f"""SELECT id, parent, started, model, {question}, {answer}, steps, stop_reason, pinned, imported, experiment,
        {observed}, {tags} FROM runs WHERE {condition} ORDER BY number DESC LIMIT ?""",
        [OBSERVED_HASH, *arguments, sql_limit(limit)],
    )
    values: Iterator[Any] = (
        (*row[:4], question_within(row[4] or "")[:PREVIEW], *row[5:8], *map(bool, row[8:12]), json.loads(row[12]))
        for row in found
    )
    return [Entry(*row) for row in values]
