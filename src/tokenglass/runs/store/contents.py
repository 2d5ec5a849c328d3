"""What runs share: texts and compressed JSON, each kept once, and deleted with the last run that holds it.

A run holds the contents that `uses` lists for it. A content may hold others in turn, which `links` lists.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

Content = str | bytes
Ref = int | list[int]  # a content's number, or that and the start and end of a slice of its text


def squeeze(value: Any) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def expand(data: Any) -> Any:
    return json.loads(zlib.decompress(data))


def content_hash(content: Content) -> bytes:
    return hashlib.sha256(b"t" + content.encode() if isinstance(content, str) else b"b" + content).digest()


def number_in(ref: Ref) -> int:
    return ref if isinstance(ref, int) else ref[0]


def share(db: Connection, content: Content) -> int:
    """Return a content's number, adding it if it is new. A text enters the search index."""
    key = content_hash(content)
    if found := db.execute("SELECT number FROM contents WHERE hash = ?", [key]).fetchone():
        return int(found[0])
    number = db.execute("INSERT INTO contents (hash, content) VALUES (?, ?)", [key, content]).lastrowid or 0
    if isinstance(content, str):
        db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [number, content])
    return number


def share_as(db: Connection, key: bytes, content: Content, held: Iterable[int] = ()) -> int:
    """Share a content that holds others, and that `known_as` finds without its having to be made again."""
    number = share(db, content)
    db.execute("INSERT INTO aliases VALUES (?, ?)", [key, number])
    db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", [(inner, number) for inner in held])
    return number


def known_as(db: Connection, key: bytes) -> int | None:
    found = db.execute("SELECT content FROM aliases WHERE key = ?", [key]).fetchone()
    return int(found[0]) if found else None


def read(db: Connection, number: int) -> Content:
    key, found = db.execute("SELECT hash, content FROM contents WHERE number = ?", [number]).fetchone()
    if content_hash(found) != key:
        raise ValueError("a text does not match its hash")
    return found if isinstance(found, str) else bytes(found)


def held_by(db: Connection, number: int) -> list[int]:
    return [inner for (inner,) in db.execute("SELECT content FROM links WHERE holder = ?", [number])]


def and_holders(name: str, query: str) -> str:
    """Define a recursive table: the contents that a query gives, and all that hold them."""
    return f"{name}(content) AS ({query} UNION SELECT holder FROM {name} CROSS JOIN links USING (content))"


def and_held(name: str, query: str) -> str:
    """Define a recursive table: the contents that a query gives, and all that they hold."""
    step = f"SELECT links.content FROM {name} CROSS JOIN links ON holder = {name}.content"
    return f"{name}(content) AS ({query} UNION {step})"


def release(db: Connection, numbers: Iterable[int]) -> int:
    """Delete those of some contents that nothing holds any more, and what they alone held. Returns the bytes freed."""
    unheld = """SELECT 1 FROM contents WHERE number = :n AND NOT EXISTS (SELECT 1 FROM uses WHERE content = :n)
        AND NOT EXISTS (SELECT 1 FROM links WHERE content = :n)"""
    waiting, going, freed = set(numbers), set(), 0
    while waiting:
        if db.execute(unheld, {"n": (number := waiting.pop())}).fetchone():
            going.add(number)
            waiting.update(held_by(db, number))
            db.execute("DELETE FROM links WHERE holder = ?", [number])
            db.execute("DELETE FROM aliases WHERE content = ?", [number])
    for number in sorted(going):  # in any other order, the index writes a segment for each, and keeps merging them
        (content,) = db.execute("SELECT content FROM contents WHERE number = ?", [number]).fetchone()
        if isinstance(content, str):
            db.execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", [number, content])
        db.execute("DELETE FROM contents WHERE number = ?", [number])
        freed += len(content.encode() if isinstance(content, str) else content)
    return freed
