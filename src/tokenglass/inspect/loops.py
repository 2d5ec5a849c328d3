"""Noticing that an answer was going round in a loop when something stopped it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.display.phrases import clipped
from tokenglass.runs.record import Run
from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.visible import visible_passage

FEWEST_REPEATED = 8  # tokens that say again what was said
MOST_SHOWN = 80  # characters
CUT_SHORT = ("max_tokens", "context_full", "cancelled")  # an answer that ends by itself has left any loop


@dataclass(frozen=True)
class RepetitionLoop:
    start: int  # the step
    length: int  # of one round, in tokens
    rounds: int  # whole ones
    text: str  # of one round

    def __str__(self) -> str:
        shown = clipped(visible_passage(self.text.strip() or self.text).replace("\n", ""), MOST_SHOWN)
        return f'Loop: from step {self.start} on, the answer repeats "{shown}" {self.rounds:,} times.'


def repeating_end(tokens: Sequence[Piece]) -> tuple[int, int] | None:
    """Where the longest ending starts that goes round twice or more, and the length of a round.

    This is Knuth, Morris and Pratt's table of borders, on the tokens read backwards.
    """
    backwards, borders, found = tokens[::-1], [0], None
    for size, token in enumerate(backwards[1:], 2):
        border = borders[-1]
        while border and backwards[border] != token:
            border = borders[border - 1]
        border += backwards[border] == token
        borders.append(border)
        if border >= max(size - border, FEWEST_REPEATED):
            found = len(tokens) - size, size - border
    return found


def find_loop(run: Run) -> RepetitionLoop | None:
    tokens = [step.token for step in run.steps]
    if run.stop_reason not in CUT_SHORT or not (found := repeating_end(tokens)):
        return None
    start, length = found
    text = b"".join(map(piece_bytes, tokens[start : start + length])).decode(errors="replace")
    return RepetitionLoop(start, length, (len(tokens) - start) // length, text)
