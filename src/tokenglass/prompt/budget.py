"""How a window is shared out, and where a history that has outgrown it is cut. Numbers only."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from tokenglass.base.validate import invalid, whole

POLICIES = ("error", "trim", "summarise")
USUAL_RESERVE, LONGEST_SUMMARY = 1024, 256
UNKNOWN_WINDOW = 2**31 - 1  # an endpoint's, unless the user states it


def policy_named(name: Any) -> str:
    policy = "summarise" if name == "summarize" else name
    if policy not in POLICIES:
        raise invalid("The overflow policy", name, "error, trim or summarise")
    return str(policy)


@dataclass(frozen=True)
class Budget:
    context: int
    reserve: int  # positions kept free for the reply

    @property
    def limit(self) -> int:
        """The most tokens that a prompt may have."""
        return self.context - self.reserve

    def __str__(self) -> str:
        return f"{self.limit:,} (a window of {self.context:,}, less {self.reserve:,} kept for the reply)"


def budget_for(context: int, max_tokens: int | None = None, reserve: int | None = None) -> Budget:
    """Reserve `reserve`, or else `max_tokens` up to half the window, or else 1,024 up to a quarter."""
    if reserve is not None:
        return Budget(context, whole("reserve", reserve, 0, context - 1))
    return Budget(context, min(USUAL_RESERVE, context // 4) if max_tokens is None else min(max_tokens, context // 2))


def summary_allowance(budget: Budget) -> int:
    return max(1, min(LONGEST_SUMMARY, budget.limit // 8))


def turns_to_drop(sizes: Sequence[int], room: int, before: int = 0) -> int:
    """How many of the oldest turns go. The last of `sizes` is the current turn, which never does.

    Every cut costs the prefix cache, so cuts are few and large: they fall on a grid that is counted from the start of
    the history, one to two thirds of the room apart. A longer history gets the same cut until it overflows again, and
    nothing has to be remembered between turns. `before` is the size of any turns ahead of these that are certain to go.
    """
    ends, earlier = list(accumulate(sizes, initial=before))[1:], len(sizes) - 1
    if not ends or (excess := ends[-1] - room) <= 0:
        return 0
    step = 1 << (max(1, 2 * room // 3).bit_length() - 1)
    while (cut := bisect_left(ends, -(-excess // step) * step) + 1) >= earlier and step > 1:
        step //= 2  # a long question must not cost the turn just before it, if that would fit
    return min(cut, earlier)
