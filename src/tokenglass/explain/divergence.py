"""Where two answers diverge, and how near the tie was, from their records alone."""

from dataclasses import dataclass

from tokenglass.base.prefix import common_length
from tokenglass.display.phrases import quoted
from tokenglass.runs.record import Run, Step
from tokenglass.text.pieces import Piece

SHOWN = 30  # characters


@dataclass(frozen=True)
class Divergence:
    step: int | None  # None if the runs have no steps that can be laid side by side
    shared: str  # the text that both start with
    taken: tuple[Piece, Piece]  # each run's token there, or else the start of its own text; empty at its end
    gaps: tuple[float | None, float | None]  # in each run, its token's logprob less the other's, if that was listed

    def __str__(self) -> str:
        where = f"at step {self.step}" if self.step is not None else f"after {len(self.shared):,} characters"
        first, second = (quoted(piece) if piece else "the end" for piece in self.taken)
        gaps = list(dict.fromkeys(f"{gap:.3g}" for gap in sorted(abs(g) for g in self.gaps if g is not None)))
        tie = f"The two were {gaps[0]} nats apart" if gaps else "The logprobs do not show how near the tie was"
        both = f" in one run, and {gaps[1]} in the other" if len(gaps) == 2 else ""
        return f"They part {where}: {first} against {second}. {tie}{both}."


def whole_answer(run: Run) -> str:
    """Return the reasoning, content and tool calls, less the calls' ids, which are new each time."""
    if run.reply is None:
        return run.text
    calls = "".join(f"{call.name}({call.arguments})" for call in run.reply.tool_calls)
    return f"{run.reply.reasoning or ''}{run.reply.content}{calls}"


def step_at(run: Run, number: int) -> Step | None:
    return run.steps[number] if number < len(run.steps) else None


def _gap(step: Step | None, rival: Piece) -> float | None:
    if step is None or step.logprob is None:
        return None
    return next((step.logprob - other.logprob for other in step.top if other.token == rival), None)


def first_divergence(a: Run, b: Run) -> Divergence | None:
    """Find where two answers diverge, if they do. Steps are compared only for runs of one kind and model."""
    texts = whole_answer(a), whole_answer(b)
    if texts[0] == texts[1]:
        return None
    shared = texts[0][: common_length(*texts)]
    tokens = [[step.token for step in run.steps] for run in (a, b)]
    if not all(tokens) or tokens[0] == tokens[1] or (a.kind, a.model.name) != (b.kind, b.model.name):
        own = [text[len(shared) :][:SHOWN] for text in texts]
        return Divergence(None, shared, (own[0], own[1]), (None, None))
    number = common_length(*tokens)
    first, second = step_at(a, number), step_at(b, number)
    taken = first.token if first else "", second.token if second else ""
    return Divergence(number, shared, taken, (_gap(first, taken[1]), _gap(second, taken[0])))
