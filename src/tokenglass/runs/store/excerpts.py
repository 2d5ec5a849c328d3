"""A document that was cut into passages is kept whole, and each passage as a slice, wherever the cuts fell."""

from functools import cached_property
from operator import attrgetter
from sqlite3 import Connection

from tokenglass.runs.record import Document, Request, Withheld, hash_of_text
from tokenglass.runs.store import contents
from tokenglass.runs.store.contents import Content, Ref


class Excerpts:
    """Shares the texts of one request's documents, and of what it left out."""

    def __init__(self, db: Connection, request: Request) -> None:
        self._db, self._request = db, request

    def share(self, item: Document | Withheld) -> Ref:
        if item.within and item.within[0] in self._wholes:
            (number, whole), start = self._wholes[item.within[0]], item.within[1]
            if whole[start : (end := start + len(item.text))] == item.text:
                return [number, start, end]
        return contents.share(self._db, item.text)

    @cached_property
    def _wholes(self) -> dict[str, tuple[int, Content]]:
        """The number and text of each document that is partly left out, by its hash."""
        unsent = list(filter(attrgetter("within"), self._request.left_out))
        pieces: dict[str, dict[int, str]] = {item.within[0]: {} for item in unsent if item.within}
        items: list[Document | Withheld] = [*unsent, *self._request.documents]
        for item in items:
            if item.within and item.within[0] in pieces:
                pieces[item.within[0]][item.within[1]] = item.text
        wholes: dict[str, tuple[int, Content]] = {}
        for name, by_start in pieces.items():
            key, text = f"document {name}".encode(), "".join(by_start[start] for start in sorted(by_start))
            number = contents.known_as(self._db, key)
            if hash_of_text(text) == name:
                wholes[name] = number or contents.share_as(self._db, key, text), text
            elif number:  # as in an experiment that lacks a passage
                wholes[name] = number, contents.read(self._db, number)
        return wholes
