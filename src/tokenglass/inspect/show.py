"""`show`: a run as a whole, one of its steps, or the inside of the model at one of its tokens."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import index, whole
from tokenglass.inspect.arguments import MOST_LISTED
from tokenglass.inspect.overview import Overview, overview
from tokenglass.inspect.timeline import Timeline, timeline_of
from tokenglass.runs.lookup import RunRef, open_run
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.runs.store.database import StoreError

if TYPE_CHECKING:
    from tokenglass.api.recorded_model import ModelRef
    from tokenglass.inspect.inside import Inside
    from tokenglass.inspect.step import StepView

AROUND = 10  # requests of the run's trace


def _refuse(remedy: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name} has no effect here. {remedy}")


def _trace_around(run: Run) -> Timeline | None:
    try:
        members = (store := Store()).trace_members(run.id)
        return timeline_of(run, members, store, AROUND) if members[1:] else None
    except StoreError as error:  # a run file can be shown all the same
        announce(f"The run's trace is not shown. {error}")
        return None


def show(
    run: RunRef,
    step: int | None = None,
    *,
    steps: bool = False,
    inside: bool = False,
    position: int | None = None,
    layer: int | None = None,
    top: int | None = None,
    model: "ModelRef | None" = None,
    threads: int | None = None,
) -> "Overview | StepView | Inside":
    """Show a run from its record; `steps` lists every step. The other views compute with the run's model.

    `step` explains that step. `inside` looks at the token that the step was predicted from, or at `position`.
    """
    record = open_run(run)
    inside = inside or position is not None or layer is not None
    if step is None and not inside:
        remedy = "The whole run is shown from its record; ask for a step or the inside."
        _refuse(remedy, model=model, top=top, threads=threads)
        return replace(overview(record, steps), trace=_trace_around(record))
    if record.kind == "observed":
        raise InputError(f"Run {record.id} was observed at an endpoint, so it has no model to open. Use --steps.")
    _refuse("It lists the steps of the whole run; leave it out.", steps=steps or None)
    if step is not None:
        _refuse("Give a step or a position, not both.", position=position)
        step = index("step", step, len(record.steps))
    if position is not None:
        position = index("position", position, len(record.prompt.ids) + len(record.steps))
    top = whole("top", (5 if inside else 8) if top is None else top, 1, MOST_LISTED)

    from tokenglass.api.recorded_model import model_for
    from tokenglass.inspect.inside import inside as look_inside
    from tokenglass.inspect.step import recorded_step

    loaded = model_for(record, model, threads=threads)
    if step is not None and not inside:
        return recorded_step(loaded, record, step, top)
    position = len(record.prompt.ids) - 1 + (step or 0) if position is None else position
    return look_inside(loaded, record, position=position, layer=layer, top=top)
