"""One run into, and out of, the store's tables. Every function works inside its caller's transaction."""

from collections.abc import Iterable
from dataclasses import replace
from sqlite3 import Connection

from tokenglass.base.errors import InputError
from tokenglass.runs.reading import from_data
from tokenglass.runs.record import Run
from tokenglass.runs.store import contents
from tokenglass.runs.store.contents import Content, and_held, and_holders, content_hash
from tokenglass.runs.store.database import StoreError
from tokenglass.runs.store.left_out import TreeKeys
from tokenglass.runs.store.linking import link
from tokenglass.runs.store.names import names_in
from tokenglass.runs.store.packing import DAMAGE, pack, reader, unpack
from tokenglass.runs.versions import upgraded

# A label is a content that is never read. Its users are the runs that it labels, so they need no table of their own.
OBSERVED = b"observed"
OBSERVED_HASH = content_hash(OBSERVED)


def question_of(run: Run) -> str:
    if messages := run.request.messages:
        return str(next((m for m in reversed(messages) if m["role"] == "user"), messages[-1])["content"])
    return run.prompt.text if run.request.text is None else run.request.text


def _label(mark: str, choice: int) -> bytes:
    return OBSERVED + f" {choice} {mark}".encode()


def observed(db: Connection, mark: str, choice: int) -> list[str]:
    query = """SELECT id FROM contents JOIN uses ON uses.content = contents.number JOIN runs ON runs.number = run
        WHERE hash = ? AND NOT (experiment AND parent IS NOT NULL) ORDER BY run"""  # `why --ask` repeats requests
    return [name for (name,) in db.execute(query, [content_hash(_label(mark, choice))])]


def insert(db: Connection, run: Run, *, experiment: bool = False, keys: TreeKeys | None = None) -> bool:
    """Add a run. False if the very same one is there already."""
    if found := db.execute("SELECT number FROM runs WHERE id = ?", [run.id]).fetchone():
        if fetch(db, found[0]) != run:
            raise InputError(f"The store holds a different run with the id {run.id}. Delete that one first.")
        return False
    uses: dict[int, bool] = {}

    def use(number: int, searched: bool) -> int:
        uses[number] = searched or uses.get(number, False)
        return number

    def share(content: Content, searched: bool) -> int:
        return use(contents.share(db, content), searched)

    # A branch inherits its parent's paths, and with them the doubt about who wrote them.
    own_parent = db.execute("SELECT 1 FROM runs WHERE id = ? AND own", [run.parent]).fetchone()
    row = {
        "id": run.id,
        "parent": run.parent,
        "started": run.timing.started,
        "model": run.model.name,
        "question": share(question_of(run), True),
        "answer": share(run.text, True),
        "steps": len(run.steps),
        "stop_reason": run.stop_reason,
        "experiment": experiment,
        "imported": not run.trusted,
        "own": run.trusted and (run.parent is None or own_parent is not None),
    }
    number = db.execute(f"INSERT INTO runs ({', '.join(row)}) VALUES (:{', :'.join(row)})", row).lastrowid
    db.execute("INSERT INTO records VALUES (?, ?)", [number, pack(db, run, keys or TreeKeys(run), use)])
    calls = map(vars, run.reply.tool_calls if run.reply else ())
    for text in names_in(vars(run.request), (document.name for document in run.request.documents), calls):
        share(text, True)
    if run.exchange:
        share(OBSERVED, False)
    if run.exchange and run.stop_reason not in ("cancelled", "error"):
        for mark in (run.exchange.endpoint, run.exchange.request_hash):
            share(_label(mark, run.choice), False)
    db.executemany("INSERT INTO uses VALUES (?, ?, ?)", [(key, number, searched) for key, searched in uses.items()])
    db.executemany("INSERT INTO tags VALUES (?, ?, ?)", [(number, *tag) for tag in (run.request.tags or {}).items()])
    if not experiment:
        link(db, number or 0, run)
    return True


def fetch(db: Connection, number: int) -> Run:
    query = "SELECT id, own, record FROM runs LEFT JOIN records ON run = number WHERE number = ?"
    name, own, record = db.execute(query, [number]).fetchone()
    try:
        data = unpack(record, reader(db))
    except DAMAGE:
        raise StoreError(f"The stored run {name} is damaged. Remove it with `tokenglass runs delete {name}`.") from None
    return upgraded(replace(from_data(data, f"The stored run {name}"), trusted=bool(own)))


def remove(db: Connection, numbers: Iterable[int]) -> int:
    """Delete runs, and the contents that no other holds. Returns about the bytes freed."""
    freed, used = 0, set[int]()
    for number in sorted(numbers):
        freed += sum(size for (size,) in db.execute("SELECT length(record) FROM records WHERE run = ?", [number]))
        used.update(content for (content,) in db.execute("SELECT content FROM uses WHERE run = ?", [number]))
        for table in ("uses", "records", "tags", "marks", "traces"):
            db.execute(f"DELETE FROM {table} WHERE run = ?", [number])
        db.execute("DELETE FROM runs WHERE number = ?", [number])
    return freed + contents.release(db, used)


def experiments_on(db: Connection, numbers: list[int]) -> set[int]:
    """The unpinned experiments that come from these runs, or hold a text that would otherwise go with them."""
    db.execute("CREATE TEMP TABLE going (number INTEGER PRIMARY KEY)")
    db.executemany("INSERT OR IGNORE INTO going VALUES (?)", [(number,) for number in numbers])
    staying = """SELECT content FROM related WHERE EXISTS (SELECT 1 FROM uses CROSS JOIN runs ON number = run
        WHERE uses.content = related.content AND NOT experiment AND number NOT IN going)"""
    orphans = """SELECT number FROM contents
        WHERE number IN texts AND number NOT IN kept AND typeof(content) = 'text'"""
    found = db.execute(
        f"""WITH RECURSIVE leaving AS (SELECT * FROM runs WHERE number IN going AND NOT experiment),
        {and_held("texts", "SELECT content FROM uses WHERE searched AND run IN (SELECT number FROM leaving)")},
        {and_holders("related", "SELECT content FROM texts")},
        {and_held("kept", staying)},
        {and_holders("orphans", orphans)}
        SELECT number FROM runs WHERE experiment = 1 AND NOT pinned
        AND (parent IN (SELECT id FROM leaving) OR number IN (SELECT run FROM uses WHERE content IN orphans))"""
    ).fetchall()
    db.execute("DROP TABLE going")
    return {number for (number,) in found}


def forget_words(db: Connection) -> None:
    """Rewrite the index without the words of removed texts, which are only marked as gone."""
    db.execute("INSERT INTO words (words) VALUES ('optimize')")
