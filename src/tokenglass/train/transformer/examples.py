"""What a transformer learns from: rows of ids, in which each token is the target of all the tokens ahead of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokenglass.train.encoding import Encoded, Ids


@dataclass(frozen=True)
class Example:
    """[8, 9, 10, 11] is three pairs: [8] → 9, [8, 9] → 10 and [8, 9, 10] → 11."""

    ids: Ids
    learned: NDArray[np.bool_]  # for each of the targets: whether it counts in the loss

    @classmethod
    def whole(cls, ids: Ids) -> "Example":
        return cls(ids, np.ones(len(ids) - 1, bool))

    @property
    def inputs(self) -> Ids:
        return self.ids[:-1]

    @property
    def targets(self) -> Ids:
        return self.ids[1:]


@dataclass(frozen=True)
class Rows:
    rows: Sequence[Example]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, number: int, shift: int) -> Example:
        return self.rows[number]


@dataclass(frozen=True)
class Lines:
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.encoded.ends)

    def take(self, number: int, shift: int) -> Example:
        return Example.whole(self.encoded.text(number))


@dataclass(frozen=True)
class Windows:
    """Running text, joined into a ring and cut at other places in each pass. BOS opens each, as it does a prompt."""

    ids: Ids
    bos: int | None
    context: int

    def __len__(self) -> int:
        return -(-len(self.ids) // self.context)

    def take(self, number: int, shift: int) -> Example:
        opening = np.array([] if self.bos is None else [self.bos], np.int32)
        if len(self) == 1:
            return Example.whole(np.concatenate([opening, self.ids]))
        start = shift + number * self.context
        window = self.ids[np.arange(start, start + self.context + 1 - len(opening)) % len(self.ids)]
        return Example.whole(np.concatenate([opening, window]))


Examples = Rows | Lines | Windows  # `take` is given a random `shift`, which is new in each pass over the data


@lru_cache(maxsize=2)
def _shuffled(seed: int, number: int, size: int) -> tuple[NDArray[np.int64], int]:
    random = np.random.default_rng([seed, number])
    return random.permutation(size), int(random.integers(1 << 40))


def batch_at(examples: Examples, step: int, size: int, seed: int) -> list[Example]:
    """The batch follows from the step's number alone, so that number is all the data position there is to save."""
    batch = []
    for position in range((step - 1) * size, step * size):
        number, place = divmod(position, len(examples))
        order, shift = _shuffled(seed, number, len(examples))
        batch.append(examples.take(int(order[place]), shift))
    return batch


def scoring_windows(ids: Ids, bos: int | None, context: int) -> Iterator[Example]:
    """As `score` reads a text: BOS opens each window, then the last token of the one before, and all count once."""
    opening = int(bos is not None)
    lead, rest, room = ids[:opening], ids[opening:], context - opening
    for start in range(0, max(opening, len(rest) - 1), room):
        example = Example.whole(np.concatenate([lead, rest[start : start + room + 1]]))
        example.learned[: opening if start else 0] = False
        yield example
