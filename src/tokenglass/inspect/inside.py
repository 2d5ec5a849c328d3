"""Inside the transformer: a token's embedding, the hidden states, attention, experts, and the logit lens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenglass.api.capturing import TextLike, sequence_for
from tokenglass.api.internals import logit_lens, matrix_rows, read_sites, residual_sites
from tokenglass.api.model import EngineSequence, Model, require_loaded, transformer_of
from tokenglass.base.validate import index, whole
from tokenglass.display import drawing
from tokenglass.display.drawing import percent, probability_bar, probability_of, title, token_text
from tokenglass.display.report import Report
from tokenglass.inspect.arguments import MOST_LISTED
from tokenglass.kernels.program import Floats
from tokenglass.models.layers.attention import Attention
from tokenglass.runs.interventions import Interventions
from tokenglass.text.pieces import Piece
from tokenglass.text.visible import visible

SLAB, LOOKED_AT = 2048, 3


@dataclass(frozen=True)
class Neighbour:
    id: int
    token: Piece
    cosine: float


@dataclass(frozen=True)
class LensToken:
    id: int
    token: Piece
    probability: float


@dataclass(frozen=True, repr=False, eq=False)
class Inside(Report):
    """Activations at `position`. The arrays have a row for each position from `start` to there."""

    model: str
    ids: tuple[int, ...]
    tokens: tuple[Piece, ...]
    start: int
    position: int
    layer: int | None  # the one whose heads are printed
    embedding: Floats  # [width]
    neighbours: tuple[Neighbour, ...]
    hidden: Floats  # [layers + 1, rows, width]: the input, then the state after each layer, before the final norm
    attention: Floats  # [layers, heads, rows, positions]; zeros in a layer that has none
    guesses: tuple[tuple[LensToken, ...], ...]  # [layers + 1]: the final norm and the head, applied to each state
    mixers: tuple[str, ...]  # [layers]: attention, convolution or DeltaNet
    experts: NDArray[np.int64]  # [layers, rows, used]: those that each token went to, ascending; -1 in a dense layer
    expert_weights: Floats  # the same

    def _looks_at(self, weights: Floats, count: int) -> Text:
        places = [n for n in np.argsort(-weights, kind="stable")[:count] if weights[n]]
        named = (Text.assemble(visible(self.tokens[n]), (f"@{n} ", "dim"), f"{weights[n]:.0%}") for n in places)
        return Text("  ").join(named)

    def _attends_to(self, layer: int) -> Text:
        if self.mixers[layer] != Attention.name:
            return Text(f"({self.mixers[layer]})", "dim")
        return self._looks_at(self.attention[layer, :, -1].mean(axis=0), 2)

    def routed(self, layer: int) -> list[tuple[int, float]]:
        """Return the experts that the token went to in a layer, with their weights, the heaviest first."""
        pairs = zip(self.experts[layer, -1].tolist(), self.expert_weights[layer, -1].tolist(), strict=True)
        return sorted((pair for pair in pairs if pair[0] >= 0), key=lambda pair: -pair[1])

    def _layers(self) -> Table:
        routes = ["experts"] if self.experts.size else []
        rows = drawing.table(">layer", ">length", "best guess", "", "", "attends to (mean of heads)", *routes)
        for n, (state, guesses) in enumerate(zip(self.hidden[:, -1], self.guesses, strict=True)):
            best, length = guesses[0], np.sqrt(np.square(state, dtype=np.float64).sum())
            looks = self._attends_to(n - 1) if n else ""
            chosen = [" ".join(str(expert) for expert, _ in self.routed(n - 1))] if n and routes else []
            share = best.probability
            cells = token_text(best.token, share), percent(share), probability_bar(share, 6), looks
            rows.add_row(str(n - 1) if n else "input", f"{length:,.1f}", *cells, *chosen)
        rows.columns[3].justify = "right"
        return rows

    def _heads(self, layer: int) -> RenderableType:
        rows = drawing.table(">head", "", "attends to")
        for n, weights in enumerate(self.attention[layer, :, -1]):
            rows.add_row(str(n), probability_bar(float(weights.max()), 6), self._looks_at(weights, LOOKED_AT))
        guesses = "  ".join(f"{visible(g.token)} {percent(g.probability)}" for g in self.guesses[layer + 1])
        state = f"State after it: {_first_numbers(self.hidden[layer + 1, -1])}"
        mixing = (
            rows if self.mixers[layer] == Attention.name else f"It has a {self.mixers[layer]} in place of attention."
        )
        experts = "  ".join(f"{expert} ({weight:.2f})" for expert, weight in self.routed(layer))
        routes = [f"Its experts, with their weights: {experts}"] if experts else []
        return Group(title(f"Layer {layer}"), mixing, *routes, state, f"Its guesses: {guesses}")

    def __rich__(self) -> RenderableType:
        token = f"{visible(self.tokens[-1])} (id {self.ids[-1]})"
        near = "  ".join(f"{visible(n.token)} {n.cosine:.2f}" for n in self.neighbours)
        return drawing.sections(
            title(f"Position {self.position}: {token}, in {drawing.ending(self.tokens)}"),
            Group(f"Embedding row: {_first_numbers(self.embedding)}", f"Nearest rows, by cosine: {near}"),
            self._layers() if self.layer is None else self._heads(self.layer),
            Text("A guess is what the model's head makes of that layer's state. Only the last is acted on.", "dim"),
        )


def _first_numbers(values: Floats) -> str:
    return " ".join(f"{value:.3f}" for value in values[:6]) + f" … ({len(values):,} numbers)"


def _neighbours(model: Model, token: int, count: int) -> tuple[Floats, tuple[Neighbour, ...]]:
    row = matrix_rows(model, "embedding", None, [token])[0]
    own, others = row.astype(np.float64), model.token_ids[model.token_ids != token]
    cosines = np.zeros(len(others))
    for start in range(0, len(others), SLAB):
        slab = matrix_rows(model, "embedding", None, others[start : start + SLAB].tolist()).astype(np.float64)
        lengths = np.sqrt(np.einsum("nw,nw->n", slab, slab) * np.einsum("w,w", own, own))
        usable = np.isfinite(lengths) & (lengths > 0)
        np.divide(np.einsum("nw,w->n", slab, own), lengths, out=cosines[start : start + SLAB], where=usable)
    best = np.argsort(-cosines, kind="stable")[:count]
    pieces = (model.tokenizer.token(int(n)) for n in others[best])
    return row, tuple(map(Neighbour, others[best].tolist(), pieces, cosines[best].tolist()))


def look_at(model: Model, sequence: EngineSequence, start: int, position: int, layer: int | None, top: int) -> Inside:
    ids, network, stream = sequence.ids[: position + 1], transformer_of(model), residual_sites(model)
    a, rows = network.architecture, position + 1 - start
    keys = [key for key in network.sites if key[0] in ("attention", "experts", "expert_weights")]
    seen = read_sites(model, sequence, [*stream, *keys], start, position + 1)
    hidden = np.stack([seen.pop(key) for key in stream])
    attention = np.zeros(
        (len(a.layers), max(mixer.heads for mixer in a.attention.values()), rows, len(ids)), np.float32
    )
    for n, mixer in a.attention.items():
        attention[n, : mixer.heads] = seen.pop(("attention", n)).swapaxes(0, 1)
    chosen = len(a.layers), rows, max((experts.used for experts in a.experts.values()), default=0)
    experts, weights = np.full(chosen, -1, np.int64), np.zeros(chosen, np.float32)
    for n in a.experts:
        experts[n], weights[n] = seen["experts", n], seen["expert_weights", n]
    guesses = tuple(
        tuple(LensToken(n, model.tokenizer.token(n), probability_of(logprob)) for n, logprob in best)
        for best in logit_lens(model, hidden[:, -1], top)
    )
    about = model.identity.name, ids, tuple(map(model.tokenizer.token, ids)), start, position, layer
    row, near = _neighbours(model, ids[-1], top)
    return Inside(
        *about, row, near, hidden, attention, guesses, tuple(own.mixer.name for own in a.layers), experts, weights
    )


def inside(
    model: Model,
    text: TextLike,
    *,
    position: int = -1,
    start: int | None = None,
    layer: int | None = None,
    top: int = 5,
    interventions: Interventions = (),
) -> Inside:
    """Look at one position of a raw text, a list of ids, or a run's prompt and answer.

    `start=0` keeps the hidden states and attention of every position up to it. `top` counts guesses and neighbours.
    """
    layers, top = len(transformer_of(require_loaded(model)).architecture.layers), whole("top", top, 1, MOST_LISTED)
    sequence = sequence_for(model, text, interventions)[0]
    position = index("position", position, len(sequence.ids))
    start = position if start is None else whole("start", start, 0, position)
    layer = None if layer is None else index("layer", layer, layers)
    return look_at(model, sequence, start, position, layer, top)
