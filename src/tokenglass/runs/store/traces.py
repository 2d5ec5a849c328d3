"""Reading traces: the requests that `linking` has joined."""

from dataclasses import dataclass
from sqlite3 import Connection

from tokenglass.runs.record import Run
from tokenglass.runs.store import listing, rows
from tokenglass.runs.store.linking import quoted_run


@dataclass(frozen=True)
class TraceEntry:
    """A line of a listing of traces. A trace goes by the id of its first run."""

    id: str
    name: str | None  # the id in a traceparent header, or one that a conversation made
    requests: int
    first: listing.Entry
    last: listing.Entry


def _entry(db: Connection, number: int) -> listing.Entry:
    return listing.entries(db, "number = ?", [number], 1)[0]


def entries(db: Connection, wanted: listing.Filter, limit: int | None) -> list[TraceEntry]:
    """List the traces in which some run passes a filter, the one that went on last at the top."""
    condition, arguments = listing.where(wanted)
    found = db.execute(
        f"""SELECT min(name), count(*), min(run), max(run) FROM traces
        WHERE trace IN (SELECT trace FROM traces JOIN runs ON number = run WHERE {condition})
        GROUP BY trace HAVING count(*) > 1 OR min(name) IS NOT NULL ORDER BY max(run) DESC LIMIT ?""",
        [*arguments, listing.sql_limit(limit)],
    ).fetchall()
    ends = ((name, count, _entry(db, first), _entry(db, last)) for name, count, first, last in found)
    return [TraceEntry(first.id, name, count, first, last) for name, count, first, last in ends]


def members(db: Connection, name: str) -> list[str]:
    """Return the ids in the trace that has this name, or a run with this id, in order. A lone run has none."""
    query = """SELECT id FROM traces JOIN runs ON number = run WHERE trace = (
        SELECT trace FROM traces WHERE run = (SELECT number FROM runs WHERE id = :name)
        UNION ALL SELECT trace FROM traces WHERE name = :name) ORDER BY run"""
    return [found for (found,) in db.execute(query, {"name": name})]


def previous(db: Connection, run: Run) -> Run | None:
    """Return the run whose reply this one quotes last. One from outside the store is matched by its messages."""
    query = """SELECT earlier.number FROM runs LEFT JOIN traces ON run = runs.number
        LEFT JOIN runs AS earlier ON earlier.number = previous WHERE runs.id = ?"""
    stored = db.execute(query, [run.id]).fetchone()
    number = stored[0] if stored else quoted_run(db, vars(run.request))
    return None if number is None else rows.fetch(db, number)
