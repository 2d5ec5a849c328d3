"""What quantising cost, measured along the finer model's answer."""

import math

from tokenglass.api import distribution
from tokenglass.api.model import Model
from tokenglass.api.pool import ModelPool
from tokenglass.api.scoring import kl_divergence, require_same_vocabulary, top_token
from tokenglass.base.errors import InputError
from tokenglass.engine.sequence import Tape
from tokenglass.explain.why.comparison import Cost
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.transformer import Transformer
from tokenglass.runs.record import Run


def _fineness(model: Model) -> tuple[int, int]:
    network = model.engine.network
    matrices = network.weights.matrices.values() if isinstance(network, Transformer) else ()
    return sum(len(matrix.data) for matrix in matrices), network.page_shape.bytes


def _shapes(model: Model) -> object:
    network = model.engine.network
    matrices = network.weights.matrices if isinstance(network, Transformer) else {}
    return {key: (matrix.depth, matrix.outputs) for key, matrix in matrices.items() if key[1] is not None}


def measure_cost(runs: tuple[Run, Run], pool: ModelPool) -> Cost | None:
    """Both models read the same ids. Raises InputError if one is not at hand, or they are plainly two models."""
    models = [pool.combined(runs, run.model, run.numerics) for run in runs]
    require_same_vocabulary(*models)
    if _shapes(models[0]) != _shapes(models[1]) or runs[0].model.adapter != runs[1].model.adapter:
        raise InputError("The models differ in shape or adapter too. Compare two quantisations of one model.")
    side = int(_fineness(models[1]) > _fineness(models[0]))
    run, fine, coarse = runs[side], models[side], models[1 - side]
    ids = [*run.prompt.ids, *(step.id for step in run.steps)][:-1][: coarse.context]
    start = len(run.prompt.ids) - 1
    if start >= len(ids):
        return None
    divergences, changes = [], 0
    for rows in zip(*(Tape(m.engine).skim(ids[:start]).read(ids[start:]) for m in (fine, coarse)), strict=True):
        with ieee_arithmetic():
            reference, other = distribution.distribution(fine, rows[0]), distribution.distribution(coarse, rows[1])
            divergences.append(kl_divergence(reference, other))
        changes += top_token(reference) != top_token(other)
    return Cost("AB"[side], len(divergences), math.fsum(divergences) / len(divergences), max(divergences), changes)
