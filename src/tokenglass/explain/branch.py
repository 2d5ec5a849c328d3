"""Taking another token at one step of a run, and going on from there."""

from dataclasses import replace
from numbers import Integral

from tokenglass.api.recorded_model import ModelRef, model_for
from tokenglass.api.recorded_request import forced_steps, prepare_again, without_origins
from tokenglass.api.stream import Stream
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.runs.lookup import RunRef, open_run
from tokenglass.runs.record import Run
from tokenglass.sampling.settings import checked


def start_branch(
    run: RunRef, step: int, token: str | int, model: ModelRef | None, max_tokens: int | None, threads: int | None
) -> Stream:
    parent = open_run(run)
    if not parent.steps:
        raise InputError(f"Run {parent.id} has no steps, so there is nowhere to branch. Use another run.")
    if isinstance(step, bool) or not isinstance(step, Integral) or not 0 <= step < len(parent.steps):
        raise InputError(f"Run {parent.id} has no step {step!r:.40}. Give one from 0 to {len(parent.steps) - 1}.")
    limit = checked({"max_tokens": max_tokens})
    if limit and limit["max_tokens"] <= step:
        raise InputError(f"max_tokens of {max_tokens} ends the answer before step {step}. Give {step + 1} or more.")
    loaded = model_for(parent, model, threads=threads)
    chosen = token_id(loaded, token)
    request = parent.request if parent.trusted else without_origins(parent.request)
    sources = parent.setting_sources | dict.fromkeys(limit, "request")
    prepared = prepare_again(loaded, request, replace(parent.settings, **limit), sources)
    if prepared.prompt.ids != parent.prompt.ids:
        raise InputError(f"The request of run {parent.id} no longer gives its prompt. Replay it to see the difference.")
    forced = {number: taken for number, taken in forced_steps(parent).items() if number < step} | {int(step): chosen}
    draft = [*(earlier.id for earlier in parent.steps[:step]), chosen]
    return loaded.start(prepared, choice=parent.choice, parent=parent.id, forced=forced, draft=draft)


def branch(
    run: RunRef,
    step: int,
    token: str | int,
    model: ModelRef | None = None,
    *,
    max_tokens: int | None = None,
    threads: int | None = None,
) -> Run:
    """A new run that equals `run` before `step`, takes `token` there, and goes on with the same settings and draws."""
    return start_branch(run, step, token, model, max_tokens, threads).run
