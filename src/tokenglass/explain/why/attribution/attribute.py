"""`why RUN`: leave out each part of the context, then the sentences of the weightiest, and score the same answer."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tokenglass.api.recorded_model import ModelRef, model_for
from tokenglass.api.recorded_request import unrecorded
from tokenglass.base.errors import InputError
from tokenglass.base.wording import counted, listed
from tokenglass.explain.why.attribution.ablations import OUT_OF_BUDGET, Ablations, logprob_at, stretch
from tokenglass.explain.why.attribution.omission import Passage, Piece, missing_parts, passages, question_in
from tokenglass.explain.why.attribution.repeats import repeated_source
from tokenglass.explain.why.attribution.report import (
    MATTERS,
    Attribution,
    Omission,
    subject_of,
    verdict,
    verdict_on_missing,
    verdict_on_repeats,
)
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.target import steps_spelling
from tokenglass.explain.why.unsent import describe_left_out
from tokenglass.runs.record import Run
from tokenglass.text.sentences import sentence_spans

BLOCKS = 12  # a longer text is left out in this many blocks, and the weightiest is cut up in turn


def _narrow(ablations: Ablations, pieces: Sequence[Piece], asking: Sequence[Piece]) -> list[Omission]:
    """Score without the sentences of one passage. Those that ask are left out by themselves."""
    found = list[Omission]()
    while pieces:
        size = math.ceil(len(pieces) / BLOCKS)
        blocks = [pieces[at : at + size] for at in range(0, len(pieces), size)]
        scored = ablations.leave_out([(stretch(block), block) for block in blocks])
        best = max(range(len(blocks)), key=lambda n: scored[n].weight)
        pieces = blocks[best] if blocks[best][1:] and scored[best].weight >= MATTERS and not ablations.ran_out else []
        found += [omission for n, omission in enumerate(scored) if n != best or not pieces]
    found += ablations.leave_out([(replace(stretch(asking), question=True), asking)] if asking else [])
    return sorted(found, key=lambda omission: omission.characters or ())


def _remarks(run: Run, steps: range, missing: Sequence[Omission]) -> list[str]:
    remarks = [f"Not sent: {names} ({reason})." for names, reason in describe_left_out(run.request)]
    if untried := [omission.name for omission in missing if not omission.run and not omission.problem]:
        remarks.append(f"The budget ran out before {listed(untried)} could be put back. Raise it with --budget.")
    if overruled := sum(step in steps for step in run.overruled):
        remarks.append(
            f"The {'schema' if run.request.schema else 'grammar of tool calls'} overruled the model at "
            f"{counted(overruled, 'step')}. The figures are the model's own, before that mask."
        )
    return remarks


def _parts_of(run: Run, narrow: str | None) -> list[Passage]:
    if run.request.ids is not None:
        raise InputError(f"The prompt of run {run.id} was given as ids, so it has no parts. Run it as text.")
    if not run.steps:
        raise InputError(f"Run {run.id} has no steps, so there is no answer to explain. Use another run.")
    parts = passages(run.request)
    if narrow is not None and narrow not in [part.name for part in parts]:
        names = listed((part.name for part in parts), "or", 12)
        raise InputError(f"Run {run.id} has no part named {narrow}. Give {names}.")
    if not parts or (len(parts) == 1 and run.request.template is None and len(parts[0].sentences()) < 2):
        raise InputError(
            f"The prompt of run {run.id} is one sentence at most, so nothing can be left out. Use a longer one."
        )
    return parts


def attribute(
    run: Run,
    model: ModelRef | None,
    focus: str | None,
    narrow: str | None,
    budget: int,
    threads: int | None,
    progress: Progress,
) -> Attribution:
    parts = _parts_of(run, narrow)
    asking = [(part, span) for part in parts if part.source == "user" for span in question_in(part, parts, run.text)]
    pieces = {part: [(part, span) for span in part.sentences() if (part, span) not in asking] for part in parts}
    steps = range(len(run.steps)) if focus is None else steps_spelling(focus, run)
    ablations = Ablations(run, unrecorded(model_for(run, model, threads=threads)), steps, budget, progress)
    missing = ablations.put_back(missing_parts(run.request), max(budget // 2, budget - len(parts) - BLOCKS))

    bare = len(parts) == 1 and run.request.template is None  # without that part there would be no prompt
    whole = [Omission(part.source, part.name, None, part.text, question=not pieces[part]) for part in parts if not bare]
    scored = ablations.leave_out([(o, [(p, (0, len(p.text)))]) for o, p in zip(whole, parts, strict=False)])
    sources = dict(zip(parts, scored, strict=False))
    for part in {part for part, _ in asking if pieces[part] and not bare}:  # what is pasted around the question
        sources[part] = ablations.leave_out([(stretch(pieces[part]), pieces[part])])[0]

    chosen = [part for part in parts if part.name == narrow] or (parts if bare else [])
    chosen += sorted(
        (p for p, o in sources.items() if pieces[p] and o.weight >= MATTERS), key=lambda p: -sources[p].weight
    )
    sentences = []
    if chosen and len(chosen[0].sentences()) > 1:
        sentences = _narrow(ablations, pieces[chosen[0]], [piece for piece in asking if piece[0] == chosen[0]])
    everything = [piece for own in pieces.values() for piece in own]
    singly = [o for o in (*sources.values(), *sentences) if not o.question and len(sentence_spans(o.text)) == 1]
    together = repeated_source(ablations, everything, singly) if everything[1:] and not ablations.ran_out else []

    tried = (*scored, *sources.values(), *sentences, *missing)
    notes = [*dict.fromkeys(omission.problem for omission in tried if omission.problem), *_remarks(run, steps, missing)]
    if ablations.ran_out and OUT_OF_BUDGET not in notes:
        notes.insert(0, OUT_OF_BUDGET)
    if narrow is not None and not sentences:
        notes.append(f"{narrow} is one sentence, so it cannot be narrowed down.")
    subject = subject_of(focus)
    rests = verdict_on_repeats(subject, together) if together else verdict(subject, [*sources.values()], sentences)
    return Attribution(
        verdict=" ".join(filter(None, (verdict_on_missing(subject, missing), rests))),
        run=run,
        focus=focus,
        logprob=math.fsum(logprob_at(run, n) for n in steps),
        parts=tuple(sorted(scored, key=lambda omission: -omission.weight)),
        sentences=tuple(sentences),
        complete=all(omission.run for omission in tried) and not ablations.ran_out,
        notes=tuple(notes),
        left_out=tuple(sorted(missing, key=lambda omission: -omission.weight)),
        together=tuple(together),
    )
