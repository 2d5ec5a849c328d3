"""Heat maps over the positions of a text: the logit lens, and one layer's attention."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenglass.api.capturing import TextLike, sequence_for
from tokenglass.api.internals import lens_scores, read_sites, residual_sites
from tokenglass.api.model import EngineSequence, Model, transformer_of
from tokenglass.api.site_edits import site_key
from tokenglass.api.token_names import token_id
from tokenglass.base.validate import index
from tokenglass.display.drawing import probability_of
from tokenglass.display.heat_map import HeatMap
from tokenglass.runs.interventions import Interventions
from tokenglass.text.visible import visible


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Lens(HeatMap):
    """`values` holds the probability of the token that is followed, or else of each state's best token."""

    token: int | None
    best: NDArray[np.int64]  # [layers + 1, positions]: ids
    ranks: NDArray[np.int64]  # the same: that of the token that is followed, from 1


def position_names(model: Model, ids: tuple[int, ...], start: int = 0) -> tuple[str, ...]:
    return tuple(f"{n} {visible(model.tokenizer.token(ids[n]))}" for n in range(start, len(ids)))


def lens_of(model: Model, sequence: EngineSequence, start: int, token: int | None) -> Lens:
    states = read_sites(model, sequence, residual_sites(model), start, len(sequence.ids))
    scores = [lens_scores(model, rows, token) for rows in states.values()]
    name = None if token is None else visible(model.tokenizer.token(token))
    guesses = tuple(tuple(visible(model.tokenizer.token(s.id)) for s in row) for row in scores)
    return Lens(
        title=f"Logit lens: {f'the probability of {name}' if name else 'the best next token'} after each layer",
        row_name="layer",
        column_name="position",
        rows=("input", *map(str, range(len(scores) - 1))),
        columns=position_names(model, sequence.ids, start),
        values=np.array([[probability_of(s.logprob) for s in row] for row in scores]),
        unit="probability",
        labels=None if name else guesses,
        notes=("Each state is read by the model's final norm and head. Only the last layer's is acted on.",),
        token=token,
        best=np.array([[s.best for s in row] for row in scores], np.int64),
        ranks=np.array([[s.rank for s in row] for row in scores], np.int64),
    )


def lens(
    model: Model, text: TextLike, token: str | int | None = None, *, start: int = 0, interventions: Interventions = ()
) -> Lens:
    """The logit lens: what each layer's state predicts at each position from `start` on, or how it rates `token`."""
    sequence = sequence_for(model, text, interventions)[0]
    followed = None if token is None else token_id(model, token)
    return lens_of(model, sequence, index("position", start, len(sequence.ids)), followed)


def attention_of(model: Model, sequence: EngineSequence, start: int, layer: int, head: int | None) -> HeatMap:
    key = site_key(transformer_of(model), "attention", layer)
    head = None if head is None else index("head", head, transformer_of(model).sites[key].heads)
    weights = read_sites(model, sequence, [key], start, len(sequence.ids))[key].astype(np.float64)
    values = weights.mean(axis=1) if head is None else weights[:, head]
    values[np.triu_indices_from(values, start + 1)] = np.nan  # later positions cannot be seen
    return HeatMap(
        title=f"Attention of layer {key[1]}, as a mean of its heads"
        if head is None
        else f"Attention of head {key[1]}.{head}",
        row_name="from",
        column_name="to",
        rows=position_names(model, sequence.ids, start),
        columns=position_names(model, sequence.ids),
        values=values,
        unit="probability",
        notes=("A weight shows what was read, not what mattered.",),
    )


def attention(
    model: Model,
    text: TextLike,
    layer: int,
    head: int | None = None,
    *,
    start: int = 0,
    interventions: Interventions = (),
) -> HeatMap:
    """The weights with which each position from `start` on reads the others, in one head or as a layer's mean."""
    sequence = sequence_for(model, text, interventions)[0]
    return attention_of(model, sequence, index("position", start, len(sequence.ids)), layer, head)
