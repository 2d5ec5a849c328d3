"""Routes for the heat maps of one step: direct contributions, the logit lens and attention."""

from dataclasses import replace
from typing import Any

import numpy as np
from fastapi import APIRouter

from tokenglass.api.token_names import token_id
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.contributions import contributions_of
from tokenglass.inspect.lens import attention_of, lens_of
from tokenglass.inspector.models import HeldModels
from tokenglass.inspector.responses import PREFIX, Body, StateOf, with_progress

LAST_POSITIONS, MOST_READ = 16, 24  # that a map has rows or columns for
router = APIRouter(prefix=PREFIX + "/runs/{name}/steps/{step}")


class TokenBody(Body):
    token: int | str | None = None


class HeadBody(Body):
    layer: int
    head: int | None = None


@router.post("/contributions")
@with_progress
def contributions(
    progress: Progress, models: HeldModels, state: StateOf, name: str, step: int, body: TokenBody
) -> dict[str, Any]:
    view = models.view_of(name)
    sequence, taken = view.before(step), state.run(name).steps[step].id
    token = taken if body.token is None else token_id(view.model, body.token)
    return contributions_of(view.model, sequence, token, None).to_data()


@router.post("/lens")
@with_progress
def lens(
    progress: Progress, models: HeldModels, state: StateOf, name: str, step: int, body: TokenBody
) -> dict[str, Any]:
    view = models.view_of(name)
    sequence, token = view.before(step), None if body.token is None else token_id(view.model, body.token)
    return lens_of(view.model, sequence, max(0, len(sequence.ids) - LAST_POSITIONS), token).to_data()


@router.post("/pattern")
@with_progress
def pattern(
    progress: Progress, models: HeldModels, state: StateOf, name: str, step: int, body: HeadBody
) -> dict[str, Any]:
    """Return the attention of the last positions, to those that they read most."""
    view = models.view_of(name)
    sequence = view.before(step)
    found = attention_of(view.model, sequence, max(0, len(sequence.ids) - LAST_POSITIONS), body.layer, body.head)
    kept = np.sort(np.argsort(-np.nan_to_num(found.values).max(axis=0), kind="stable")[:MOST_READ])
    some = (
        [f"Of {len(found.columns):,} positions, these {len(kept)} are read most."] if found.columns[MOST_READ:] else []
    )
    columns = tuple(found.columns[n] for n in kept)
    return replace(found, columns=columns, values=found.values[:, kept], notes=(*some, *found.notes)).to_data()
