"""A document that was cut into passages is kept whole, and each passage as a slice, wherever the cuts fell."""

from operator import attrgetter
from sqlite3 import Connection

from tokenglass.runs.record import Document, Request, Withheld, hash_of_text
from tokenglass.runs.store import contents
from tokenglass.runs.store.contents import Content, Ref


class Excerpts:
    """Shares the texts of one request's documents, and of what it left out."""

    def __init__(self, db: Connection, request: Request) -> None:
        self._db = db
        self._wholes: dict[str, tuple[int, Content]] = {}  # by hash: the number and the text
        unsent = list(filter(attrgetter("within"), request.left_out))
        pieces: dict[str, dict[int, str]] = {item.within[0]: {} for item in unsent if item.within}
        items: list[Document | Withheld] = [*unsent, *request.documents]
        for item in items:
            if item.within and item.within[0] in pieces:
                pieces[item.within[0]][item.within[1]] = item.text
        for name, by_start in pieces.items():
            key, text = f"document {name}".encode(), "".join(by_start[start] for start in sorted(by_start))
            number = contents.known_as(db, key)
            if hash_of_text(text) == name:
                self._wholes[name] = number or contents.share_as(db, key, text), text
            elif number:  # as in an experiment that lacks a passage
                self._wholes[name] = number, contents.read(db, number)

    def share(self, item: Document | Withheld) -> Ref:
        if item.within and item.within[0] in self._wholes:
            (number, whole), start = self._wholes[item.within[0]], item.within[1]
            if whole[start : (end := start + len(item.text))] == item.text:
                return [number, start, end]
        return contents.share(self._db, item.text)
