"""Tokens to text as they arrive. The pieces handed out always join to the whole text."""

import codecs
from collections.abc import Sequence


class StreamDecoder:
    """Holds back an unfinished character, and any ending that could still become a stop string.

    With stop "END OF": [figs ][END][ DAY] gives "figs ", "", "END DAY".
    """

    def __init__(self, stops: Sequence[str] = (), *, drop_leading_space: bool = False) -> None:
        self.stopped_by: str | None = None
        self._stops = stops
        self._drop_space = drop_leading_space
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def push(self, piece: bytes) -> str:
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        text = self._held + self._utf8.decode(piece)
        # The stop string that is complete soonest wins, however the text was cut into tokens.
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            _, at, self.stopped_by = min(found)
            self._held = ""
            return text[:at]
        open_ends = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        safe = next(open_ends, len(text))
        self._held = text[safe:]
        return text[:safe]

    def finish(self) -> str:
        """What was held back. An unfinished character becomes one U+FFFD."""
        return "" if self.stopped_by is not None else self._held + self._utf8.decode(b"", final=True)
