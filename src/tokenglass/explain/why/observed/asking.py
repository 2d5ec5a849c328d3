"""`why A B --ask URL`: show that two requests get different answers, search for the cause, and check it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from tokenglass.api.recorded_request import was_cut_short
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.rates import wilson
from tokenglass.base.wording import capital, counted, listed, some_of
from tokenglass.display.phrases import quoted
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.inputs import Key, RunPair, atom_key
from tokenglass.explain.why.narrowing import Narrowed, all_edits, list_edits, narrow, with_atoms
from tokenglass.explain.why.observed.compare import UNSEEN, from_records
from tokenglass.explain.why.observed.pairing import ENDPOINT, FORMAT, SCHEMA, SEED, observed_changes, pair_observed
from tokenglass.explain.why.observed.phrases import Phrase, candidates
from tokenglass.explain.why.observed.report import Inquiry, MixRate, ObservedComparison
from tokenglass.explain.why.observed.trials import AnswerBatch, EndpointTrials, MixSender, establish
from tokenglass.explain.why.search import Finding, minimal_sets
from tokenglass.explain.why.verdict import deciding_edits
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.incoming import foreign_fields, refuse_partial
from tokenglass.remote.outgoing import route_of
from tokenglass.runs.record import Run
from tokenglass.text.edits import Edit

REPEATS = 12  # answers to a request that both runs made
UNSWAPPED = (ENDPOINT, SCHEMA, SEED, ("parameter", "n"))  # the schema travels in response_format
NO_WORDS = "No words tell the answers apart, so nothing was asked. If some matter to you, give them with --focus."
NEW_SEEDS = "Each request had a seed of its own, since one seed would only repeat one draw."


def _require_askable(runs: Sequence[Run], options: Mapping[str, Any]) -> None:
    if len(runs) == 1:
        raise InputError("--ask compares two runs. Give a second one.")
    for name in (name for name, value in options.items() if value):
        raise InputError(f"{name} is for experiments on a local model, not for --ask. Leave it out.")
    for run in runs:
        if run.kind != "observed":
            raise InputError(f"--ask is for two observed runs, and a local model wrote {run.id}. Leave it out.")
        if was_cut_short(run):
            raise InputError(f"Run {run.id} ended as {run.stop_reason}, so its answer is not whole. Give another.")
        refuse_partial(run)
        if foreign := foreign_fields(run.exchange):
            announce(f"Run {run.id} is asked again as a chat completion, without its {some_of(foreign, 10)}.")
    if route_of(runs[0].request) != route_of(runs[1].request):
        raise InputError("One run is a chat and the other a raw text, so they cannot be mixed. Compare without --ask.")


def compare_by_asking(
    runs: Sequence[Run], endpoint: Endpoint, focus: str | None, budget: int, progress: Progress, **options: Any
) -> ObservedComparison:
    """Compare two observed runs by experiments at `endpoint`, refusing any of `why`'s other `options`."""
    from tokenglass.explain.why.observed.metered import MeteredClient  # the openai client is slow to import

    _require_askable(runs, options)
    run_pair = pair_observed(*runs)
    found = from_records(run_pair, changes := observed_changes(run_pair))
    if not (weights := candidates(run_pair.runs, focus)):
        return replace(found, notes=(UNSEEN, NO_WORDS))
    live = {key: change for key, change in changes.items() if change.reached_model and key not in UNSWAPPED}
    budget, models = budget if live else min(budget, REPEATS), listed(dict.fromkeys(run.model.name for run in runs))
    announce(f"Sending at most {counted(budget, 'request')} to {endpoint.name}, for {quoted(models, 200)}.")
    with closing(MeteredClient(endpoint, budget)) as client:
        sender, narrowed = MixSender(run_pair, endpoint, client, progress), dict[Key, Narrowed]()
        phrase, outcomes = establish(sender, live, weights) if live else (max(weights, key=weights.__getitem__), None)
        if outcomes:
            found, narrowed = _search(found, EndpointTrials(sender, live, phrase, outcomes), changes, phrase, budget)
        elif live:
            found = replace(found, verdict=_cannot_tell(sender.batches, phrase))
        else:
            found = replace(found, verdict=_repeated(sender, phrase, budget))
    rates = tuple(_rates(run_pair, live, narrowed, sender.batches, phrase))
    return replace(
        found,
        edits=list_edits(run_pair, changes, narrowed),
        complete=found.complete and not sender.problems,
        notes=(*dict.fromkeys(sender.problems), *_notes(run_pair, endpoint), UNSEEN),
        asked=Inquiry(endpoint.name, budget, client.sent, "AB"[phrase.holder], phrase.text, bool(outcomes), rates),
        answers=tuple(run for batch in sender.batches for run in batch.answers),
    )


def _notes(run_pair: RunPair, endpoint: Endpoint) -> Iterator[str]:
    if any(SEED in own for own in run_pair.inputs):
        yield NEW_SEEDS
    for side, own in zip("AB", run_pair.inputs, strict=True):
        if own[ENDPOINT] != endpoint.name:
            yield f"{side} was observed at {own[ENDPOINT]}. What was found holds for {endpoint.name}."


def _rate(batch: AnswerBatch, phrase: Phrase) -> MixRate:
    count, answers = batch.count(phrase), len(batch.answers)
    interval = wilson(count / answers, answers) if answers else (0.0, 1.0)
    return MixRate(batch.test, (), (), count, answers, interval, batch.flips)


def _rates(
    run_pair: RunPair,
    live: Mapping[Key, Change],
    narrowed: Mapping[Key, Narrowed],
    batches: Sequence[AnswerBatch],
    phrase: Phrase,
) -> Iterator[MixRate]:
    edits = [(key, {key, *(atom_key(key, atom) for atom in e.atoms)}) for key, e in all_edits(run_pair, narrowed)]
    for batch in (batch for batch in batches if batch.answers):
        made = {n: key for n, (key, keys) in enumerate(edits) if keys & batch.from_b}
        names = tuple(change.name for key, change in live.items() if key in batch.from_b or key in made.values())
        yield replace(_rate(batch, phrase), from_b=names, edits=tuple(made))


def _both(batches: Sequence[AnswerBatch], phrase: Phrase) -> str:
    a, b = (_rate(batch, phrase) for batch in batches[:2])
    return f"{quoted(phrase.text)} came in {a} to A's request, and in {b} to B's"


def _cannot_tell(batches: Sequence[AnswerBatch], phrase: Phrase) -> str:
    return (
        f"Cannot tell: the two requests were not shown to get different answers. Asked again, {_both(batches, phrase)}."
        " The draws may be all that differs; a small effect takes a larger --budget."
    )


def _repeated(sender: MixSender, phrase: Phrase, most: int) -> str:
    """Send the one request that both runs made, and say whether it gets both answers."""
    list(sender.answers(batch := sender.batch("requests", ()), "the request", most))
    varies = 0 < (rate := _rate(batch, phrase)).count < rate.answers
    reason = "so it varies by itself" if varies else "so one answer was a rare draw, or the endpoint has changed"
    return (
        f"No cause: the runs ask for the same. Asked again, the endpoint gave {quoted(phrase.text)} in {rate}, "
        f"{reason}."
    )


def _checked_edits(trials: EndpointTrials, key: Key, others: frozenset[Key], text: Narrowed) -> Narrowed:
    """Keep as causes the edits that a check bears out."""
    causes: set[Edit] = set()
    for found in text.sets:
        atoms = {atom for edit in found for atom in edit.atoms}
        for edit in (edit for edit in text.edits if edit in found & text.causes - causes):
            if trials.check(*(with_atoms(trials, others, key, own) for own in (atoms - edit.atoms, atoms))):
                causes.add(edit)
    return replace(text, causes=frozenset(causes))


def _search(
    found: ObservedComparison, trials: EndpointTrials, changes: Mapping[Key, Change], phrase: Phrase, budget: int
) -> tuple[ObservedComparison, dict[Key, Narrowed]]:
    def flips(swapped: frozenset[Key]) -> bool | None:
        what = " + ".join(change.name for key, change in trials.changes.items() if key in swapped)
        return trials.attempt(trials.from_b(swapped), what).flips

    def named(keys: frozenset[Key]) -> tuple[Change, ...]:
        keys |= {SCHEMA} if FORMAT in keys else set()
        return tuple(change for key, change in changes.items() if key in keys)

    finding = minimal_sets(list(trials.changes), flips, budget)
    sets = [
        own
        for own in finding.sets
        if own <= finding.needed
        and all(trials.check(trials.from_b(own - {key}), trials.from_b(own)) for key in trials.changes if key in own)
    ]
    checked = Finding(tuple(sets), frozenset[Key]().union(*sets), finding.complete, finding.ran_out, None)
    narrowed = {
        key: _checked_edits(trials, key, next(own for own in sets if key in own) - {key}, text)
        for key, text in narrow(trials, checked, budget).items()
    }
    rest = frozenset(trials.changes).difference(*finding.sets) if finding.rest_flips is False else frozenset()
    first = _causes([[change.phrase for change in named(own)] for own in sets], phrase)
    return replace(
        found,
        verdict=" ".join([first, *deciding_edits(trials, narrowed), f"Asked again, {_both(trials.requests, phrase)}."]),
        causes=named(checked.needed),
        smallest_sets=tuple(named(own) for own in sets if len(own) == min(map(len, sets))),
        did_not_matter=named(rest),
        effect="shift" if sets else None,
        complete=finding.complete and len(sets) == len(finding.sets) and all(t.causes for t in narrowed.values()),
    ), narrowed


def _causes(sets: Sequence[Sequence[str]], phrase: Phrase) -> str:
    if not sets:
        return "The two requests get different answers, but the search cannot tell which change does it."
    subject = listed((listed(own) + " together" * (len(own) > 1) for own in sets), "or")
    subject = f"Either {subject}" if sets[1:] else capital(subject)
    return f"{subject} made {quoted(phrase.text)} {'more' if phrase.holder else 'less'} likely."
