"""Drafting the next ids by finding the latest ones earlier in the text.

A draft joins the next pass and is kept if the draw picks the same token, so it never changes a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

KEY = 3  # ids that are looked up
MOST_DRAFTED = 11
# In passes of one row. Rejected drafts may cost only what accepted ones saved, plus the allowance.
COST_OF_A_ROW, ALLOWANCE_PER_PASS, MOST_SAVED = 0.25, 0.015, 8.0


@dataclass
class Credit:
    """What the drafts of one answer may still spend."""

    passes: float = 0.0

    def settle(self, saved: float) -> None:
        self.passes = min(self.passes + saved + ALLOWANCE_PER_PASS, MOST_SAVED)


class NgramDrafter:
    def __init__(self) -> None:
        self._followers: dict[tuple[int, ...], int] = {}  # where the id after each key stood most recently
        self._seen = 0
        self._source = -1  # where the next id would be copied from
        self._streak = 0  # how many ids running have matched that place
        self._drafted = 0
        self._credit = Credit()

    def draft(self, ids: Sequence[int], room: int) -> list[int]:
        """Propose up to `room` ids. `ids` are the accepted ones, and grow from call to call."""
        self._credit.settle(min(len(ids) - self._seen - 1, self._drafted) - COST_OF_A_ROW * self._drafted)
        self._follow(ids)
        affordable = int(self._credit.passes / COST_OF_A_ROW) or self._credit.passes >= 0
        count = min(room, MOST_DRAFTED, self._streak - KEY - 1, affordable)
        # Where the copy reaches the end of the ids, the text is going round in a loop, and the draft goes on with it.
        drafted = list(islice(cycle(ids[self._source : self._source + count]), count)) if count > 0 else []
        self._drafted = len(drafted)
        return drafted

    def _follow(self, ids: Sequence[int]) -> None:
        for n in range(self._seen, len(ids)):
            if n >= KEY:
                self._followers[tuple(ids[n - KEY : n])] = n
            if self._streak and ids[self._source] == ids[n]:
                self._source, self._streak = self._source + 1, self._streak + 1
            else:
                self._source = self._followers.get(tuple(ids[max(0, n + 1 - KEY) : n + 1]), -1)
                self._streak = KEY if self._source >= 0 else 0
        self._seen = len(ids)
