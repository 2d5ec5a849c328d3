"""What a transformer learns from: rows of ids, in which each token is the target of all the tokens before it."""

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
    """Running text, joined into a ring and cut at other places in each pass. BOS starts each, as it does a prompt."""

    ids: Ids
    bos: int | None
    context: int

    def __len__(self) -> int:
        return -(-len(self.ids) // self.context)

    def take(self, number: int, shift: int) -> Example:
        prefix = np.array([] if self.bos is None else [self.bos], np.int32)
        if len(self) == 1:
            return Example.whole(np.concatenate([prefix, self.ids]))
        start = shift + number * self.context
        window = self.ids[np.arange(start, start + self.context + 1 - len(prefix)) % len(self.ids)]
        return Example.whole(np.concatenate([prefix, window]))


Examples = Rows | Lines | Windows  # `take` is given a random `shift`, which is new in each pass over the data


@lru_cache(maxsize=2)
def _shuffled(seed: int, number: int, size: int) -> tuple[NDArray[np.int64], int]:
    random = np.random.default_rng([seed, number])
    return random.permutation(size), int(random.integers(1 << 40))


def batch_at(examples: Examples, step: int, size: int, seed: int) -> list[Example]:
    """Return a step's batch. It follows from the step's number, so no other data position need be saved."""
    batch = []
    for position in range((step - 1) * size, step * size):
        number, place = divmod(position, len(examples))
        order, shift = _shuffled(seed, number, len(examples))
        batch.append(examples.take(int(order[place]), shift))
    return batch


def scoring_windows(ids: Ids, bos: int | None, context: int) -> Iterator[Example]:
    """Cut a text as `score` does: each window is BOS, the last token so far, then new ones. Each counts once."""
    skip = int(bos is not None)
    prefix, rest, room = ids[:skip], ids[skip:], context - skip
    for start in range(0, max(skip, len(rest) - 1), room):
        example = Example.whole(np.concatenate([prefix, rest[start : start + room + 1]]))
        example.learned[: skip if start else 0] = False
        yield example
