"""`why` where an endpoint wrote a run. No experiment can be held against such a record, so no cause is claimed."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from tokenglass.api.recorded_request import was_cut_short
from tokenglass.base.errors import InputError
from tokenglass.base.wording import listed
from tokenglass.display.phrases import edits, quoted
from tokenglass.display.tables import grid
from tokenglass.explain.divergence import Divergence, first_divergence, step_at
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.comparison import SHOWN_TOKENS, Comparison, Fork, Row, token_row
from tokenglass.prompt.assembly import label_messages
from tokenglass.runs.record import Run

ELSEWHERE = ("model", "tools", "tool_choice", "parallel_tool_calls")  # parameters that are compared under another name
ABOUT_THE_REPLY = ("stream", "stream_options", "logprobs", "top_logprobs", "user", "metadata", "store")
UNSEEN = "An endpoint's weights, template, defaults and arithmetic cannot be seen, and may change between requests."


@dataclass(frozen=True, repr=False, kw_only=True)
class ObservedComparison(Comparison):
    """A comparison without experiments: `reached_model` says that a change was sent, and `causes` is empty."""

    parting: Divergence | None

    def _answer(self, run: Run) -> Row:
        name, text = super()._answer(run)
        return name, run.kind, text

    def _change_table(self) -> RenderableType:
        return grid((c.location, c.name, c.detail) for c in self.changed)

    def _fork_rows(self, fork: Fork) -> Iterator[Row]:
        taken = [step.token for step in (fork.a, fork.b) if step]
        for side, step in (("A", fork.a), ("B", fork.b)):
            if step is None:
                continue
            shown = {t.token: t.logprob for n, t in enumerate(step.top) if n < SHOWN_TOKENS or t.token in taken}
            shown |= {} if step.logprob is None else {step.token: step.logprob}
            for n, (token, logprob) in enumerate(shown.items()):
                yield token_row("" if n else side, token, logprob, "← taken" if token == step.token else "")


def _inputs(run: Run) -> dict[tuple[str, str], Any]:
    """Return a run's inputs by location and name."""
    request, exchange = run.request, run.exchange
    found: dict[tuple[str, str], Any] = {("parameters", "model"): run.model.name}
    found["parameters", "endpoint"] = exchange and exchange.endpoint
    found["template", "route"] = "raw text" if request.messages is None else "chat"
    messages = request.messages or ()
    header = int(bool(messages) and messages[0]["role"] in ("system", "developer"))  # it shifts no other's number
    for part, summaries in ((messages[:header], []), (messages[header:], [n - header for n in request.summaries])):
        for message, (_, name) in zip(part, label_messages(part, summaries), strict=True):
            found["context", name] = message["content"] if len(message) == 2 else message
    found |= {("context", "prompt"): request.text, ("context", "prompt ids"): request.ids}
    attached = [*request.documents, *request.notes]
    for item in attached:
        found["context", item.name] = f"{found.get(('context', item.name)) or ''}{item.text}"
    for name in ("tools", "tool_choice", "parallel_tool_calls", "schema"):
        value = getattr(request, name)
        found["context", name] = value if name == "parallel_tool_calls" else value or None
    if exchange:
        found |= {("sampler", name): value for name, value in exchange.parameters.items() if name not in ELSEWHERE}
    else:
        stated = (name for name, source in run.setting_sources.items() if source in ("request", "generation_config"))
        found |= {("sampler", name): getattr(run.settings, name, None) for name in stated}
    return {key: json.loads(json.dumps(value)) for key, value in found.items()}


def _reported(a: Run, b: Run) -> Iterator[Change]:
    """Yield the changes in what the endpoints said of themselves."""
    for location, name in (("parameters", "served_model"), ("parameters", "provider"), ("numerics", "fingerprint")):
        old, new = (getattr(run.exchange, name, None) for run in (a, b))
        if old and new and old != new and a.model.name == b.model.name:
            yield Change(location, name, True, _detail(old, new), f"the endpoint's {name.replace('_', ' ')}")


def _detail(old: Any, new: Any) -> str:
    texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in (old, new)]
    if old is not None and new is not None and max(map(len, texts)) > 60:
        return edits(*texts)
    pairs = zip((old, new), texts, strict=True)
    return " → ".join("none" if v is None else quoted(t) if isinstance(v, str) else t[:70] for v, t in pairs)


def _changes(a: Run, b: Run) -> Iterator[Change]:
    old, new = _inputs(a), _inputs(b)
    for location, name in old | new:
        if (pair := (old.get((location, name)), new.get((location, name))))[0] != pair[1]:
            sent = location != "sampler" or name not in ABOUT_THE_REPLY
            detail = _detail(*pair) + ("" if sent else " (it asks for no other answer)")
            yield Change(location, name, sent, detail, name)
    if old == new and a.exchange and b.exchange and a.exchange.request_hash != b.exchange.request_hash:
        detail = "it differs in something that the record does not itemise, such as an image or the documents' order"
        yield Change("context", "request", True, detail, "the request")
    yield from _reported(a, b)


def _verdict(a: Run, b: Run, changed: Sequence[Change], parted: Divergence | None) -> str:
    names = listed(change.phrase for change in changed if change.reached_model)
    if cut := [f"{side} ended as {run.stop_reason}" for side, run in (("A", a), ("B", b)) if was_cut_short(run)]:
        return f"The answers are not both whole: {listed(cut)}."
    if parted is None:
        return "The answers are the same" + (f", though the runs differ in {names}." if names else ".")
    if names:
        return f"The runs differ in {names}. The cause cannot be shown: an endpoint may also vary by itself. {parted}"
    if a.setting_sources.get("temperature") == "request" and a.settings.temperature == 0:
        return f"The same request at temperature 0 got two answers, so the endpoint does not repeat itself. {parted}"
    seed = "the same seed" if a.setting_sources.get("seed") == "request" else "no seed"
    return f"The same request, with {seed}, got two answers: by the draws, or by a change at the endpoint. {parted}"


def compare_observed(runs: Sequence[Run], **options: Any) -> ObservedComparison:
    """Compare two runs, refusing any of `why`'s `options` that steer experiments."""
    observed = next(run for run in runs if run.kind == "observed")
    if len(runs) == 1:
        raise InputError(
            f"Run {observed.id} was observed at an endpoint, so no experiment can show what its answer rests on. "
            "Give a second run to compare it with, or ask a local model."
        )
    for name in (name for name, value in options.items() if value):
        raise InputError(
            f"{name} steers experiments, and none is made on the observed run {observed.id}. Leave it out."
        )
    (a, b), parted = runs, first_divergence(*runs)
    changed, fork = tuple(_changes(a, b)), None
    if parted and (number := parted.step) is not None:
        fork = Fork(number, step_at(a, number), step_at(b, number))
    notes = (UNSEEN, "No experiment was made, and no endpoint was contacted.")
    verdict = _verdict(a, b, changed, parted)
    return ObservedComparison(
        verdict=verdict, a=a, b=b, changed=changed, complete=False, fork=fork, notes=notes, parting=parted
    )
