"""The counts behind a count model's probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType

from tokenglass.api.internals import count_model
from tokenglass.api.model import Model
from tokenglass.base.wording import counted
from tokenglass.display.drawing import ending, percent, table, token_text
from tokenglass.models.ngram import Evidence
from tokenglass.text.pieces import Piece

RULES = {
    "none": "A token's probability is its share of the times that the context was seen.",
    "backoff": "The longest context that was seen answers alone.",
    "interpolate": "Each context shares out its weight by these counts.",
    "kneser-ney": "Each context shares out its weight by these counts, less a discount. Below the model's order, "
    "a count is how many different tokens came before that sequence.",
}


@dataclass(frozen=True)
class Seen:
    context: tuple[Piece, ...]
    total: int
    followers: int  # how many different ones
    weight: float


@dataclass(frozen=True)
class Counted:
    id: int
    token: Piece
    counts: tuple[int, ...]  # after each context
    probability: float


@dataclass(frozen=True)
class Counts:
    smoothing: str
    contexts: tuple[Seen, ...]  # the longest first
    even_weight: float  # shared evenly by all tokens
    tokens: tuple[Counted, ...]

    def __rich__(self) -> RenderableType:
        names = [f"after {ending(seen.context)}" if seen.context else "anywhere" for seen in self.contexts]
        rows, lines = table("token", *(f">{name}" for name in names), ">probability"), []
        for row in self.tokens:
            pairs = zip(row.counts, self.contexts, strict=True)
            shares = (f"{n:,}/{seen.total:,}" if seen.total else "-" for n, seen in pairs)
            rows.add_row(token_text(row.token), *shares, percent(row.probability))
        for name, seen in zip(names, self.contexts, strict=True):
            found = f"{seen.total:,} in all, of {counted(seen.followers, 'different token')}"
            weight = f"; weight {percent(seen.weight)}" if self.even_weight else ""
            lines.append(f"Counts {name}: " + (found + weight if seen.total else "none"))
        if self.even_weight:
            lines.append(f"The last {percent(self.even_weight)} is shared evenly by all tokens.")
        return Group(*lines, rows, RULES[self.smoothing])


def _count(evidence: Evidence, token: int) -> int:
    return int(evidence.counts[evidence.followers == token].sum())


def counts_behind(model: Model, ids: Sequence[int], tokens: Sequence[int]) -> Counts | None:
    """How `tokens` got their probability of following `ids`. None unless the model is a count model."""
    if (network := count_model(model)) is None:
        return None
    piece = model.tokenizer.token
    context = network.context_at(ids, len(ids))
    (found, left), row = network.evidence(context), network.probabilities(context)
    return Counts(
        network.config.smoothing,
        tuple(Seen(tuple(map(piece, e.context)), int(e.counts.sum()), len(e.counts), e.weight) for e in found),
        left,
        tuple(Counted(n, piece(n), tuple(_count(e, n) for e in found), float(row[n])) for n in tokens),
    )
