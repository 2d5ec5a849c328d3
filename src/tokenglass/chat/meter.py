"""How full a conversation's window is."""

from dataclasses import dataclass

from tokenglass.prompt.budget import UNKNOWN_WINDOW
from tokenglass.prompt.history import span_of_turns

CELLS = 10


@dataclass(frozen=True)
class Meter:
    context: int
    reserve: int
    used: int  # by the latest prompt and its answer
    dropped: int  # how many of the oldest turns that prompt lacked
    summarised: bool

    def __str__(self) -> str:
        """Such as: ███░░░░░╌╌ 600 of 2,048 tokens. The dashes are the reserve."""
        if self.context == UNKNOWN_WINDOW:
            return f"{self.used:,} tokens, window unknown" if self.used else "window unknown"
        full = min(CELLS, -(-self.used * CELLS // self.context))
        kept = min(CELLS - full, round(self.reserve * CELLS / self.context))
        bar = "█" * full + "░" * (CELLS - full - kept) + "╌" * kept
        gone = f", {span_of_turns(1, self.dropped)} {'summarised' if self.summarised else 'left out'}"
        return f"{bar} {self.used:,} of {self.context:,} tokens{gone if self.dropped else ''}"
