"""Activation patching: put one part of a source's computation into a target's, and see how far the result follows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from tokenglass.api.capturing import TextLike, sequence_for
from tokenglass.api.internals import read_sites
from tokenglass.api.model import EngineSequence, Model, transformer_of
from tokenglass.api.scoring import best_next, logit_differences
from tokenglass.api.site_edits import site_key
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.base.prefix import common_length
from tokenglass.base.wording import counted
from tokenglass.display.heat_map import HeatMap
from tokenglass.display.phrases import clipped
from tokenglass.kernels.program import Floats
from tokenglass.kernels.sites import SiteKey
from tokenglass.runs.interventions import Intervention, encoded, site_named
from tokenglass.text.pieces import piece_bytes
from tokenglass.text.visible import visible

ROWS_AT_ONCE, MOST_AT_ONCE = 512, 32  # positions and patches that are handed to the engine together
LEAST_DIFFERENCE = 1e-3  # in logits; a share of less would be noise


class OnePatch(NamedTuple):
    site: str
    layer: int
    head: int | None
    positions: Sequence[int]  # of the target, ascending


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Sweep(HeatMap):
    """`values` holds the share of the way from the target's logit difference to the source's that each patch goes."""

    token: int
    against: int
    target_difference: float
    source_difference: float


def paired_positions(source: Sequence[int], target: Sequence[int], first: int) -> dict[int, int]:
    """Map the target's positions from `first` on to the source's. Last tokens are always paired.

    Equal stretches are paired, and those in between from their ends. Equal lengths are paired in place, unless that
    finds fewer equal tokens.
    """
    pairs = dict[int, int]()
    for _, i, i_stop, j, j_stop in SequenceMatcher(None, target[first:-1], source[first:-1], False).get_opcodes():
        pairs |= {first + i_stop - n: first + j_stop - n for n in range(min(i_stop - i, j_stop - j), 0, -1)}
    in_place = [{n: n for n in range(first, len(target))}] if len(source) == len(target) else []
    ways = *in_place, pairs | {len(target) - 1: len(source) - 1}
    return max(ways, key=lambda way: sum(target[i] == source[j] for i, j in way.items()))


@dataclass
class Patcher:
    """Runs patches from one sequence into another, and measures the logit of `token` less that of `against`."""

    model: Model
    source: EngineSequence
    target: EngineSequence
    token: int
    against: int
    names: tuple[str, str] = ("the source", "the target")
    on_patch: Callable[[OnePatch], object] = lambda _: None
    _captured: dict[SiteKey, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        source, target = self.source, self.target
        # Up to here both compute the same, so a patch would change nothing, and the prefix cache has it all.
        self.first = min(common_length(source.keys, target.keys), len(source.ids) - 1, len(target.ids) - 1)
        self.pairs = paired_positions(source.ids, target.ids, self.first)
        self._after, self._before = logit_differences([source, target], self.token, self.against)
        if abs(self._after - self._before) < LEAST_DIFFERENCE:
            raise InputError(
                f"{self._compared} is the same in {' and '.join(self.names)}, so a patch has nothing to restore. "
                "Ask about tokens that they rate differently."
            )

    def _token(self, token: int) -> str:
        return visible(self.model.tokenizer.token(token))

    @property
    def _compared(self) -> str:
        return f"The logit of {self._token(self.token)} less that of {self._token(self.against)}"

    def alignment(self) -> str:
        """Say how the positions were paired."""
        (source, target), lengths = self.names, (len(self.source.ids), len(self.target.ids))
        shared = (
            f" Both compute the same up to position {self.first - 1}, so that is not patched." if self.first else ""
        )
        if list(self.pairs) == list(self.pairs.values()) == list(range(self.first, lengths[1])):
            return f"Both have {counted(lengths[0], 'token')}, and each position is patched from the same one.{shared}"
        alone = [length - self.first - len(self.pairs) for length in lengths]
        return (
            f"There are {lengths[1]:,} tokens in {target} and {lengths[0]:,} in {source}. Equal stretches were paired, "
            f"and those in between from their ends; {alone[1]:,} in {target} and {alone[0]:,} in {source} have no "
            f"partner and take no part. Positions are those in {target}.{shared}"
        )

    def _patched(self, one: OnePatch) -> EngineSequence:
        network, key = transformer_of(self.model), (one.site, one.layer)
        if key not in self._captured:
            keys = [key for key in network.sites if key[0] == one.site]
            self._captured = read_sites(self.model, self.source, keys, self.first, len(self.source.ids))
        rows = self._captured[key][[self.pairs[n] - self.first for n in one.positions]]
        values = rows if one.head is None else rows.reshape(len(rows), network.sites[key].heads, -1)[:, one.head]
        change = Intervention("patch", *key, one.head, None, tuple(one.positions), encoded(values.tobytes()))
        edits = *self.target.edits, *self.model.edits([change], len(self.target.ids))
        return self.model.sequence(self.target.ids, edits)

    def restored(self, patches: Sequence[OnePatch]) -> Iterator[float]:
        """Yield each patch's share of the way from the target's result to the source's."""
        size = max(1, min(MOST_AT_ONCE, ROWS_AT_ONCE // (len(self.target.ids) - self.first)))
        for start in range(0, len(patches), size):
            for one in (batch := patches[start : start + size]):
                self.on_patch(one)
            for result in logit_differences(list(map(self._patched, batch)), self.token, self.against):
                yield (result - self._before) / (self._after - self._before)

    def _sweep(self, title: str, axes: dict[str, Sequence[str]], cells: dict[tuple[int, int], OnePatch]) -> Sweep:
        (row_name, rows), (column_name, columns) = axes.items()
        values, (source, target) = np.full((len(rows), len(columns)), np.nan), self.names
        for cell, share in zip(cells, self.restored(list(cells.values())), strict=True):
            values[cell] = share
        scale = f"{self._compared} is {self._before:.2f} in {target} (0%) and {self._after:.2f} in {source} (100%)."
        return Sweep(
            title=f"{title}, patched from {source} into {target}",
            row_name=row_name,
            column_name=column_name,
            rows=tuple(rows),
            columns=tuple(columns),
            values=values,
            unit="share",
            notes=(scale, self.alignment()),
            token=self.token,
            against=self.against,
            target_difference=self._before,
            source_difference=self._after,
        )

    def _layer_names(self) -> list[str]:
        return list(map(str, range(len(transformer_of(self.model).architecture.layers))))

    def by_head(self, heads: Sequence[tuple[int, int]], *, last_only: bool = False) -> Sweep:
        """Patch each of some heads, at all paired positions or at the last."""
        positions = list(self.pairs)[-1 if last_only else 0 :]
        most = max(head_counts(self.model).values())
        cells = {(layer, head): OnePatch("head_out", layer, head, positions) for layer, head in heads}
        title = f"Each head at {'the last position' if last_only else 'all positions'}"
        return self._sweep(title, {"layer": self._layer_names(), "head": list(map(str, range(most)))}, cells)

    def by_position(self, site: str, layers: Sequence[int], spans: Sequence[Sequence[int]]) -> Sweep:
        """Patch a site in each of some layers, at each of some stretches of paired positions."""
        cells = {(n, layer): OnePatch(site, layer, None, span) for layer in layers for n, span in enumerate(spans)}
        axes: dict[str, Sequence[str]] = {"position": list(map(self.span_name, spans)), "layer": self._layer_names()}
        return self._sweep(f"{site} of each layer and position", axes, cells)

    def span_name(self, span: Sequence[int]) -> str:
        """Name positions by their numbers and text, and the source's text where that is another."""
        own, other = (
            clipped(visible(tuple(b"".join(piece_bytes(self.model.tokenizer.token(n)) for n in ids))), 14)
            for ids in ([self.target.ids[n] for n in span], [self.source.ids[self.pairs[n]] for n in span])
        )
        numbers = f"{span[0]}-{span[-1]}" if span[1:] else str(span[0])
        return f"{numbers} {own}" if own == other else f"{numbers} {own} ← {other}"


def head_counts(model: Model) -> dict[int, int]:
    """Return the number of heads in each layer that has some."""
    return {layer: site.heads for (name, layer), site in transformer_of(model).sites.items() if name == "head_out"}


def patch_sweep(
    model: Model,
    source: TextLike,
    target: TextLike,
    token: str | int | None = None,
    against: str | int | None = None,
    *,
    site: str = "head_out",
    progress: Callable[[int, int], object] | None = None,
) -> Sweep:
    """Patch each head from `source` into `target`, one at a time. For any other site, patch each layer and position.

    It measures the next logit of `token` less that of `against`: by default the source's best token and the target's.
    """
    sequences, network = [sequence_for(model, text)[0] for text in (source, target)], transformer_of(model)
    layers = [layer for name, layer in network.sites if name == site_named(site)] or [site_key(network, site, 0)[1]]
    best = [top[0][0] for top in best_next(model, sequences, 1)]
    tokens = [own if name is None else token_id(model, name) for own, name in zip(best, (token, against), strict=True)]
    if tokens[0] == tokens[1]:
        raise InputError(
            f"Both token and against are {visible(model.tokenizer.token(tokens[0]))}. Name two tokens to compare."
        )
    patcher = Patcher(model, sequences[0], sequences[1], tokens[0], tokens[1])
    heads = [(layer, head) for layer, count in head_counts(model).items() for head in range(count)]
    total = len(heads) if site == "head_out" else len(layers) * len(patcher.pairs)
    if progress:
        done = iter(range(total))
        patcher.on_patch = lambda _: progress(next(done), total)
    return (
        patcher.by_head(heads)
        if site == "head_out"
        else patcher.by_position(site, layers, [[n] for n in patcher.pairs])
    )
