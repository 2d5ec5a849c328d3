"""Which rows go into the next pass. It sees counts and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

SHORT = 12  # rows: a token and its draft, or the end of a prompt
ROWS_BESIDE_WRITERS = 72  # a longer pass would stall their streams
BACKGROUND_ROWS = 16


@dataclass
class Progress:
    ids: list[int]
    wanted_from: int  # logits are needed at this position and all later ones
    computed: int = 0  # positions whose keys and values are in the cache
    background: bool = False  # no answer waits on it, so beside writers it gets few rows

    @property
    def left(self) -> int:
        return len(self.ids) - self.computed

    @property
    def writing(self) -> bool:
        return self.computed >= self.wanted_from and self.left <= SHORT

    def wanted(self, stop: int) -> int:
        return max(0, stop - max(self.computed, self.wanted_from))


def schedule(sequences: Sequence[Progress], rows: int, logit_rows: int) -> list[int]:
    """How far each sequence gets.

    Those that are writing go before prompts. The oldest prompt gets half of what is left, so that it never starves,
    and the rest goes to the shortest, so that a long prompt keeps no short one waiting.
    """
    stops = [sequence.computed for sequence in sequences]

    def give(n: int, most: int) -> None:
        nonlocal rows, logit_rows
        sequence, before = sequences[n], stops[n]
        if writers and sequence.background:
            most = min(most, sequence.computed + BACKGROUND_ROWS - before)
        stops[n] = min(len(sequence.ids), before + most, max(before, sequence.wanted_from) + logit_rows)
        rows -= stops[n] - before
        logit_rows -= sequence.wanted(stops[n]) - sequence.wanted(before)

    writers = [n for n, sequence in enumerate(sequences) if sequence.writing]
    prompts = [n for n, sequence in enumerate(sequences) if not sequence.writing]
    if writers:
        rows = min(rows, ROWS_BESIDE_WRITERS)
    for n in writers:
        give(n, rows)
    for n in prompts[:1]:
        give(n, rows // 2)
    for n in sorted(prompts, key=lambda n: sequences[n].left):
        give(n, rows)
    return stops
