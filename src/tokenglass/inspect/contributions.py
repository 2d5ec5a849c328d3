"""Direct logit attribution: what each head and MLP adds to a logit, by what it writes to the residual stream.

The final norm's divisor is held at its real value. That makes the logit a sum over everything added to the stream.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenglass.api.capturing import TextLike, sequence_for
from tokenglass.api.internals import matrix_rows, read_sites
from tokenglass.api.model import EngineSequence, Model, transformer_of
from tokenglass.api.scoring import best_next
from tokenglass.api.token_names import token_id
from tokenglass.base.validate import index
from tokenglass.display.heat_map import HeatMap
from tokenglass.models.layers.writer import Norm
from tokenglass.runs.interventions import Interventions
from tokenglass.text.visible import visible

Doubles = NDArray[np.float64]
READ = ("resid_pre", "head_out", "mixer_out", "mlp_out", "resid_post")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Contributions(HeatMap):
    """A column for each head, then `mixer` for all heads with their bias, and `mlp`.

    `logit` is the sum of the last two columns, `embedding` and `rest`.
    """

    token: int
    against: int | None
    logit: float  # or the difference of the two; before any cap that the model puts on logits
    embedding: float
    rest: (
        float  # the final norm's and the head's biases, per-layer embeddings, and what interventions did to the stream
    )


def _before_norm(direction: Doubles, x: Doubles, weight: NDArray[np.float32], norm: Norm) -> Doubles:
    """Return the direction whose product with x is that of `direction` with norm(x), less any bias."""
    scaled = direction * weight
    if norm.kind == "layer":
        x, scaled = x - x.mean(), scaled - scaled.mean()
    return np.asarray(scaled / np.sqrt(np.square(x).mean() + norm.epsilon))


def _of_heads(model: Model, layer: int, outputs: Doubles, direction: Doubles) -> Doubles:
    """Return each head's share of what a mixer adds along a direction."""
    network = transformer_of(model)
    a, own = network.architecture, network.architecture.layers[layer]
    matrix, direction = matrix_rows(model, own.mixer.output, layer), direction * a.residual_scale
    if "output_norm" in own.extras:
        mixed = np.einsum("oi,i->o", matrix, outputs) + network.weights.biases.get((own.mixer.output, layer), 0)
        direction = _before_norm(direction, mixed, network.weights.floats["output_norm", layer], a.norm)
    each: Doubles = np.einsum("oi,o->i", matrix, direction) * outputs
    return np.asarray(each.reshape(network.sites["head_out", layer].heads, -1).sum(axis=1))


def contributions_of(model: Model, sequence: EngineSequence, token: int, against: int | None) -> Contributions:
    """Take apart the logit that follows a sequence."""
    network, length = transformer_of(model), len(sequence.ids)
    a, weights = network.architecture, network.weights
    keys = [key for key in network.sites if key[0] in READ]
    seen = {
        key: rows[0].astype(np.float64) for key, rows in read_sites(model, sequence, keys, length - 1, length).items()
    }
    tokens = [token] if against is None else [token, against]
    signs = a.logit_scale * np.array([1.0, -1.0])[: len(tokens)]
    read_out = np.einsum("t,tw->w", signs, matrix_rows(model, "head", None, tokens))
    final = seen["resid_post", len(a.layers) - 1]
    direction = _before_norm(read_out, final, weights.floats["final_norm", None], a.norm)
    logit = (direction * final).sum() + (read_out * weights.biases.get(("final_norm", None), 0)).sum()
    if (bias := weights.biases.get(("head", None))) is not None:
        logit += (signs * bias[tokens]).sum()

    heads = max(site.heads for site in network.sites.values())
    values = np.full((len(a.layers), heads + 2), np.nan)
    for n in reversed(range(len(a.layers))):
        if "layer_scale" in a.layers[n].extras:  # it scales this layer's share, and all earlier ones
            direction = direction * weights.floats["layer_scale", n][0]
        values[n, -2:] = [(direction * seen[site, n]).sum() for site in ("mixer_out", "mlp_out")]
        if ("head_out", n) in seen:
            shares = _of_heads(model, n, seen["head_out", n], direction)
            values[n, : len(shares)] = shares
    embedding = (direction * seen["resid_pre", 0]).sum()
    rest = logit - embedding - values[:, -2:].sum()
    names = " less that of ".join(visible(model.tokenizer.token(n)) for n in tokens)
    total = f"The logit is {logit:.2f}{' before its cap' if a.logit_cap else ''}"
    others = f"{embedding:.2f} from the embedding, and {round(rest, 2) + 0.0:.2f} from the rest"
    return Contributions(
        title=f"Direct contributions to the logit of {names}",
        row_name="layer",
        column_name="head",
        rows=tuple(map(str, range(len(a.layers)))),
        columns=(*map(str, range(heads)), "mixer", "mlp"),
        values=values,
        unit="logit",
        notes=(
            f"{total}. It is the sum of the mixers and MLPs, {others}.",
            "A mixer is all its heads and their bias. What a part does through later layers is not counted here.",
        ),
        token=token,
        against=against,
        logit=float(logit),
        embedding=float(embedding),
        rest=float(rest),
    )


def contributions(
    model: Model,
    text: TextLike,
    token: str | int | None = None,
    against: str | int | None = None,
    *,
    position: int = -1,
    interventions: Interventions = (),
) -> Contributions:
    """Each head's and MLP's direct contribution to the logit of `token`, less that of `against`, after `position`.

    By default the token is the model's best one there.
    """
    sequence = sequence_for(model, text, interventions)[0]
    sequence.rewind(index("position", position, len(sequence.ids)) + 1)
    chosen = best_next(model, [sequence], 1)[0][0][0] if token is None else token_id(model, token)
    return contributions_of(model, sequence, chosen, None if against is None else token_id(model, against))
