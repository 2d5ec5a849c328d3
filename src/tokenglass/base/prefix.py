"""How far two sequences agree."""

from collections.abc import Sequence
from itertools import compress, count
from operator import ne


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))
