"""Which rows go into the next pass. It sees counts and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Progress:
    ids: list[int]
    wanted_from: int  # logits are needed at this position and all later ones
    computed: int = 0  # positions whose keys and values are in the cache

    def wanted(self, stop: int) -> int:
        return max(0, stop - max(self.computed, self.wanted_from))


def schedule(sequences: Sequence[Progress], rows: int, logit_rows: int) -> list[int]:
    """How far each sequence gets. Those that are writing go ahead of prompts, which take turns in order of arrival."""
    stops = [sequence.computed for sequence in sequences]
    for n in sorted(range(len(sequences)), key=lambda n: len(sequences[n].ids) - stops[n] > 1):
        sequence = sequences[n]
        stops[n] = min(len(sequence.ids), stops[n] + rows, max(stops[n], sequence.wanted_from) + logit_rows)
        rows -= stops[n] - sequence.computed
        logit_rows -= sequence.wanted(stops[n])
    return stops
