"""What quantising cost, measured along the finer model's answer."""

import math

from tokenglass.api.internals import bytes_held, layer_shapes
from tokenglass.api.pool import ModelPool
from tokenglass.api.scoring import require_same_vocabulary, score_against
from tokenglass.base.errors import InputError
from tokenglass.explain.why.comparison import Cost
from tokenglass.runs.record import Run


def measure_cost(runs: tuple[Run, Run], pool: ModelPool) -> Cost | None:
    """Both models read the same ids. Raises InputError if one is not at hand, or they are plainly two models."""
    models = [pool.combined(runs, run.model, run.numerics) for run in runs]
    require_same_vocabulary(*models)
    if layer_shapes(models[0]) != layer_shapes(models[1]) or runs[0].model.adapter != runs[1].model.adapter:
        raise InputError("The models differ in shape or adapter too. Compare two quantisations of one model.")
    side = int(bytes_held(models[1]) > bytes_held(models[0]))
    run, fine, coarse = runs[side], models[side], models[1 - side]
    ids = [step.id for step in run.steps][: max(0, coarse.context + 1 - len(run.prompt.ids))]
    if not ids:
        return None
    scored = list(score_against((coarse, fine), [model.sequence(run.prompt.ids) for model in (coarse, fine)], ids))
    divergences, changes = [kl for _, _, kl in scored], sum(own.best != other.best for own, other, _ in scored)
    return Cost("AB"[side], len(ids), math.fsum(divergences) / len(ids), max(divergences), changes)
