"""The size cap: when the store outgrows it, the oldest unpinned runs go."""

import re
from sqlite3 import Connection

from tokenglass.base.validate import invalid
from tokenglass.runs.store import rows
from tokenglass.runs.store.database import size_of, transaction

DEFAULT_CAP, LEAST_CAP, MOST_CAP = 10**9, 10**6, 10**18
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?) ?([kmgt])(i?)b?", re.IGNORECASE)


def size_text(size: int) -> str:
    unit, scale = next(((u, s) for u, s in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if size >= s), ("kB", 1e3))
    return f"{size / scale:,.1f}".removesuffix(".0") + f" {unit}"


def parse_cap(given: int | str) -> int:
    """Bytes, or a size such as "500MB" or "1.5 GiB"."""
    size = given
    if isinstance(given, str) and (match := _SIZE.fullmatch(given.strip())):
        size = round(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2].lower()) + 1))
    if type(size) is not int or not LEAST_CAP <= size <= MOST_CAP:
        raise invalid("The cap", given, "a size of 1MB or more, such as 500MB or 2GB")
    return size


def cap_of(db: Connection) -> int:
    found = db.execute("SELECT value FROM options WHERE name = 'cap'").fetchone()
    return int(found[0]) if found else DEFAULT_CAP


def trim(db: Connection) -> int:
    """Remove runs until the store fits, and return how many. The newest run and pinned ones always stay.

    The search index shrinks only when it is rewritten, which is slow. So a round frees at least a twentieth of the
    cap, and to avoid overshooting aims at only half of the excess.
    """
    removed = 0
    while size_of(db) > cap_of(db):
        with transaction(db, write=True):
            size, cap, before = size_of(db), cap_of(db), removed
            wanted = max((size - cap) // 2, cap // 20) if size > cap else 0
            spare = """SELECT number FROM runs WHERE NOT pinned AND number < (SELECT max(number) FROM runs)
                AND number IS NOT (SELECT max(number) FROM runs WHERE experiment = 0) ORDER BY number"""
            for (number,) in db.execute(spare).fetchall():
                if wanted <= 0:
                    break
                wanted -= rows.remove(db, [number])
                removed += 1
            if removed == before:
                break
            rows.forget_words(db)
    return removed
