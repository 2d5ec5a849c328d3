"""Computing a run again, and holding every recorded number against the new one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from itertools import takewhile
from typing import Any

from rich.text import Text

from tokenglass.api.model import Model
from tokenglass.api.protocol import RunFailed
from tokenglass.api.recorded_model import Mismatch, ModelRef, load_for, mismatches
from tokenglass.api.recorded_request import at_most, forced_steps, prepare_again, unrecorded, was_cut_short
from tokenglass.api.refusal import refused_run
from tokenglass.base.errors import InputError
from tokenglass.base.wording import capital, counted, listed
from tokenglass.display.phrases import edit
from tokenglass.display.report import Report
from tokenglass.explain.divergence import whole_answer
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import Sent, observe
from tokenglass.remote.transcript import Transcript
from tokenglass.runs.lookup import RunRef, open_run, was_edited
from tokenglass.runs.record import Exchange, Run
from tokenglass.text.visible import harmless

CAUSES = ("logits_hash", "draw", "id")  # compared before what follows from them
EDITED = "its file was edited after it was written"


@dataclass(frozen=True)
class Difference:
    step: int | None
    field: str  # its place in the run file, such as steps[3].top[0].logprob
    recorded: Any
    found: Any

    def __str__(self) -> str:
        texts = isinstance(self.recorded, str) and isinstance(self.found, str)
        values = edit(self.recorded, self.found) if texts else f"{self.recorded!r:.80} → {self.found!r:.80}"
        return f"{self.field}, recorded → recomputed: {values}"


@dataclass(frozen=True, repr=False)
class Replay(Report):
    """A replay's result. It is true if the run replayed exactly, or if an observed run's reply plays back."""

    run: str
    ok: bool
    verdict: str
    edited: bool
    mismatches: tuple[Mismatch, ...]  # between the run's model and the one at hand
    steps_verified: int
    difference: Difference | None
    kind: str = "exact"
    played: str | None = None  # the answer of an observed run

    def __bool__(self) -> bool:
        return self.ok

    def __rich__(self) -> Text:
        text = Text(harmless(self.verdict), style="green" if self.ok else "red")
        return Text.assemble(text, *(harmless(f"\n{more}") for more in (self.difference, self.played) if more))


def _differences(step: int | None, field: str, recorded: Any, found: Any) -> Iterator[Difference]:
    if recorded == found:
        return
    if is_dataclass(recorded) and type(recorded) is type(found):
        names = [f.name for f in fields(recorded)]
        for name in dict.fromkeys([*(name for name in CAUSES if name in names), *names]):
            yield from _differences(step, f"{field}.{name}", getattr(recorded, name), getattr(found, name))
    elif isinstance(recorded, tuple) and isinstance(found, tuple):
        for n, (one, other) in enumerate(zip(recorded, found, strict=False)):
            yield from _differences(step, f"{field}[{n}]", one, other)
        yield from _differences(step, f"the length of {field}", len(recorded), len(found))
    else:
        yield Difference(step, field, recorded, found)


def _compare(run: Run, again: Run) -> Iterator[Difference]:
    yield from _differences(None, "prompt", run.prompt, again.prompt)
    for n, (recorded, found) in enumerate(zip(run.steps, again.steps, strict=False)):
        yield from _differences(n, f"steps[{n}]", recorded, found)
    shorter = min(len(run.steps), len(again.steps))
    if len(run.steps) == len(again.steps) or again.stop_reason == "cancelled":  # it was given up for its text
        yield from _differences(None, "text", run.text, again.text)
    yield from _differences(shorter, "the length of steps", len(run.steps), len(again.steps))
    if not (was_cut_short(run) and again.stop_reason == "max_tokens"):
        yield from _differences(None, "stop_reason", run.stop_reason, again.stop_reason)
        yield from _differences(None, "stop_detail", run.stop_detail, again.stop_detail)
    if run.format > 1:
        yield from _differences(None, "reply", run.reply, again.reply)
        yield from _differences(None, "overruled", run.overruled, again.overruled)
    yield from _differences(None, "digest", run.digest, again.digest)
    yield from _differences(None, "usage", run.usage, replace(again.usage, cached_tokens=run.usage.cached_tokens))


def _recompute(run: Run, model: Model) -> Run:
    """Run the request again, allowing one more step so that a record which ends early shows."""
    if run.stop_reason == "refused":
        return refused_run(model, run.request, asdict(run.settings), run.stop_detail)
    prepared = prepare_again(model, run.request, run.settings, run.setting_sources)
    prepared = replace(prepared, settings=at_most(run.settings, len(run.steps) + (not was_cut_short(run))))
    draft = list(takewhile(range(model.logits_width).__contains__, (step.id for step in run.steps)))
    stream, written = model.start(prepared, choice=run.choice, forced=forced_steps(run), draft=draft), 0
    with suppress(RunFailed):
        for piece in stream:
            if not run.text.startswith(piece, written):
                break
            written += len(piece)
    return stream.cancel()


def _ending(run: Run) -> str:
    return f", up to where it ended as {run.stop_reason}" if was_cut_short(run) else ""


def _verdict(run: Run, edited: bool, other: list[Mismatch], difference: Difference | None, refusal: str | None) -> str:
    if not (edited or other or difference):
        return f"Run {run.id} replays exactly: the prompt and {counted(len(run.steps), 'step')} match{_ending(run)}."
    reasons = [EDITED] if edited else []
    if other:
        reasons.append(f"the model that was loaded differs in its {listed(map(str, other))}")
    if refusal:
        found = "it cannot be computed again" + ("" if other else f". {refusal.rstrip('.')}")
    elif difference is None:
        found = "its prompt and steps come out the same, but the rest of the record cannot be checked"
    elif difference.step is not None:
        found = f"the first difference is at step {difference.step}"
    else:
        found = "its prompt differs" if "prompt." in difference.field else f"its {difference.field} differs"
    told = f"{' and '.join(reasons)}. {capital(found)}" if reasons else found
    return f"Run {run.id} does not replay: {told}."


def _reread(run: Run, exchange: Exchange, *, as_released: bool = False) -> Run:
    """Rebuild an observed run from its reply's body. A run that keeps no body is taken at its word."""
    if exchange.received is None:
        return run
    heard = Transcript(exchange.route, as_released=as_released)
    heard.feed(exchange.received.encode())
    heard.close()
    sent = Sent(exchange.endpoint, exchange.route, exchange.request_hash, exchange.parameters, Keys())
    told, names = (
        observe(sent, run.request, heard, run.id),
        ("prompt", "steps", "text", "reply", "stop_reason", "usage"),
    )
    return replace(run, **{name: getattr(told, name) for name in names})


def _play_back(run: Run, edited: bool, exchange: Exchange) -> Replay:
    difference, misread = next(_differences(None, "run", run, _reread(run, exchange)), None), ""
    if difference and run.format < 3 and run == _reread(run, exchange, as_released=True):
        difference, misread = None, " as an earlier release read it, which ran calls together or dropped extra fields"
    difference = difference and replace(difference, field=difference.field.removeprefix("run."))
    if edited or difference:
        reason = EDITED if edited else "it differs from the reply that it holds"
        return Replay(run.id, False, f"Run {run.id} does not play back: {reason}.", edited, (), 0, difference, run.kind)
    verdict = f"Run {run.id} was observed at {exchange.endpoint} and cannot be verified. Its recorded reply plays back"
    return Replay(run.id, True, f"{verdict}{misread}{_ending(run)}:", False, (), 0, None, run.kind, whole_answer(run))


def replay(run: RunRef, model: ModelRef | None = None, *, threads: int | None = None) -> Replay:
    """Compute a run again and verify every step. `model` stands in for the one that the run names.

    An observed run is played back from its record instead, and its endpoint is not contacted.
    """
    record, edited = open_run(run, allow_edited=True), was_edited(run)
    if record.exchange and model is None and threads is None:
        return _play_back(record, edited, record.exchange)
    loaded = load_for(record, model, threads=threads)
    other = mismatches(record, loaded.identity, loaded.numerics)
    difference, refusal, verified = None, None, 0
    try:
        again = _recompute(record, unrecorded(loaded))
    except InputError as error:
        if not (edited or other):
            raise
        refusal = str(error)
    else:
        difference = next(_compare(record, again), None)
        if again.prompt == record.prompt:
            verified = len(again.steps) if difference is None or difference.step is None else difference.step
            verified = min(verified, len(record.steps))
    verdict = _verdict(record, edited, other, difference, refusal)
    return Replay(record.id, not (edited or other or difference), verdict, edited, tuple(other), verified, difference)
