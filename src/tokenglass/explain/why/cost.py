"""What quantising cost: how far one model's distributions lie from a finer one's."""

import math
from dataclasses import dataclass

from tokenglass.api.internals import bytes_held, layer_shapes
from tokenglass.api.recorded_request import sequence_of
from tokenglass.api.run_models import RunModels
from tokenglass.api.scoring import require_same_vocabulary, score_against
from tokenglass.base.errors import InputError
from tokenglass.display.drawing import percent
from tokenglass.runs.record import Run


@dataclass(frozen=True)
class Cost:
    """How far the coarser model's distributions lie from the finer one's, along that one's answer."""

    reference: str  # A or B: the finer one
    steps: int
    mean_kl: float
    most_kl: float
    top_changes: int

    def __str__(self) -> str:
        return (
            f"KL divergence from {self.reference}, in nats a token: mean {self.mean_kl:.3g}, most {self.most_kl:.3g}\n"
            f"The top token differs at {self.top_changes:,} of the {self.steps:,} steps of {self.reference}'s answer "
            f"({percent(self.top_changes / self.steps)})"
        )


def measure_cost(runs: tuple[Run, Run], pool: RunModels) -> Cost | None:
    """Compare the models along the finer one's answer. Raises InputError if one is missing or they are unrelated."""
    models = [pool.combined(runs, run.model, run.numerics) for run in runs]
    require_same_vocabulary(*models)
    if layer_shapes(models[0]) != layer_shapes(models[1]) or runs[0].model.adapter != runs[1].model.adapter:
        raise InputError("The models differ in shape or adapter too. Compare two quantisations of one model.")
    side = int(bytes_held(models[1]) > bytes_held(models[0]))
    run, fine, coarse = runs[side], models[side], models[1 - side]
    ids = [step.id for step in run.steps][: max(0, coarse.context + 1 - len(run.prompt.ids))]
    if not ids:
        return None
    scored = list(score_against((coarse, fine), [sequence_of(model, run, 0) for model in (coarse, fine)], ids))
    divergences, changes = [kl for _, _, kl in scored], sum(own.best != other.best for own, other, _ in scored)
    return Cost("AB"[side], len(ids), math.fsum(divergences) / len(ids), max(divergences), changes)
