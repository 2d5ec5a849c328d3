"""What it takes to hand a recorded run to a model again."""

from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, replace

from tokenglass.api.model import EngineSequence, Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.runs.record import Request, Run
from tokenglass.sampling.settings import Settings


def prepare_again(
    model: Model, request: Request, settings: Settings, sources: Mapping[str, str], *, quiet: bool = False
) -> PreparedRequest:
    """Prepare a recorded request afresh, with these settings and none of the model's defaults."""
    prepared = model.prepare(request, asdict(settings), quiet=quiet)
    return replace(prepared, settings=settings, setting_sources=dict(sources))


def sequence_of(model: Model, run: Run, steps: int | None = None) -> EngineSequence:
    """Return a run's prompt and its first `steps` tokens, or all of them, under its interventions."""
    ids = (*run.prompt.ids, *(step.id for step in run.steps[:steps]))[: model.most_context]
    return model.sequence(ids, model.edits(run.request.interventions, len(run.prompt.ids)))


def unrecorded(model: Model) -> Model:
    """The same model, keeping checks and experiments out of the store even if it was loaded to record."""
    quiet = copy(model)
    quiet.on_run = None
    return quiet


def at_most(settings: Settings, steps: int) -> Settings:
    return settings if settings.max_tokens in range(steps) else replace(settings, max_tokens=steps)


def forced_steps(run: Run) -> dict[int, int]:
    return {number: step.id for number, step in enumerate(run.steps) if step.forced}


def was_cut_short(run: Run) -> bool:
    """Whether the run was ended from outside, and not by any of its inputs."""
    return run.stop_reason in ("cancelled", "error", "refused")


def without_origins(request: Request) -> Request:
    """Drop the documents' paths, which may be untrusted, since a new run counts as the user's own."""
    documents, notes = (tuple(replace(d, origin=None) for d in some) for some in (request.documents, request.notes))
    return replace(request, documents=documents, notes=notes)
