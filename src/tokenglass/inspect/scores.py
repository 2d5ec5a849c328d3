"""The result of scoring texts, and how it looks."""

from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Table

from tokenglass.base.wording import counted
from tokenglass.display import drawing
from tokenglass.display.drawing import Coloured, one_line, percent, probability_bar, probability_of, title
from tokenglass.display.report import Report
from tokenglass.text.pieces import Piece
from tokenglass.text.visible import visible

MOST_ROWS, MOST_COLOURED, WORST = 60, 400, 10


@dataclass(frozen=True, slots=True)
class ScoredToken:
    id: int
    token: Piece
    logprob: float | None  # None throughout: the model rules it out, so the true value is infinite
    rank: int | None
    best: Piece | None  # what the model put first here
    kl: float | None = None  # with `against`


@dataclass(frozen=True)
class ReferenceComparison:
    """KL(reference ‖ model) in nats, over the whole vocabulary at each scored token."""

    model: str
    perplexity: float | None
    mean_kl: float | None
    median_kl: float | None
    max_kl: float | None
    top_changes: int
    top_change_rate: float


@dataclass(frozen=True)
class ScoredText:
    text: str
    given: tuple[Piece, ...]  # the text's own opening token, where nothing comes before it to predict it from
    tokens: tuple[ScoredToken, ...]
    logprob: float | None
    perplexity: float | None
    windows: int
    share: float | None = None  # of the candidates' total probability
    against: ReferenceComparison | None = None


def _number(value: float | None, form: str = ",.3f", otherwise: str = "infinite") -> str:
    return otherwise if value is None else format(value, form if abs(value) < 1e9 else ".3g")


def _token_table(scored: ScoredText) -> RenderableType:
    rows = drawing.table(">#", "token", ">logprob", ">chance", "", ">rank", "best", *[">KL"] * bool(scored.against))
    listed = list(enumerate(scored.tokens, len(scored.given)))
    if shortened := len(listed) > MOST_ROWS:
        listed = sorted(listed, key=lambda pair: probability_of(pair[1].logprob))[:WORST]
    for n, t in listed:
        p, best = probability_of(t.logprob), "" if t.rank == 1 or t.best is None else visible(t.best)
        cells = drawing.token_text(t.token, p), _number(t.logprob, ".3f", "-inf"), percent(p), probability_bar(p, 10)
        rows.add_row(
            str(n), *cells, f"{t.rank:,}" if t.rank else "-", best, *[_number(t.kl, ".4f")] * bool(scored.against)
        )
    return Group(f"The {WORST} least probable tokens; the JSON has them all:", rows) if shortened else rows


def _passage(scored: ScoredText) -> RenderableType | None:
    if len(scored.tokens) > MOST_COLOURED:
        return None
    given: list[tuple[Piece, float | None]] = [(token, None) for token in scored.given]
    return Coloured(given + [(t.token, probability_of(t.logprob)) for t in scored.tokens], marks=False)


def _totals(scored: ScoredText) -> str:
    return (
        f"Perplexity {_number(scored.perplexity)} over {counted(len(scored.tokens), 'token')}; "
        f"log-probability {_number(scored.logprob, otherwise='-inf')}, a chance of {drawing.chance(scored.logprob)}"
    )


def _comparison(scored: ScoredText) -> RenderableType | None:
    if not (c := scored.against):
        return None
    mean, median, most = (_number(value, ".4g") for value in (c.mean_kl, c.median_kl, c.max_kl))
    return Group(
        title(f"Against {one_line(c.model)}, whose perplexity is {_number(c.perplexity)}"),
        f"KL divergence from it, in nats a token: mean {mean}, median {median}, most {most}",
        f"The top token differs at {c.top_changes:,} of {len(scored.tokens):,} ({percent(c.top_change_rate)})",
    )


@dataclass(frozen=True, repr=False)
class Scores(Report):
    model: str
    follows: str | None  # the opening's last few tokens, as they are shown
    context: int
    texts: tuple[ScoredText, ...]  # in the order given

    def _notes(self) -> RenderableType | None:
        notes = []
        if any(scored.given for scored in self.texts):
            notes.append("Token 0 is not scored, since nothing comes before it.")
        if (windows := max(scored.windows for scored in self.texts)) > 1:
            notes.append(
                f"The text is longer than the context, so it was read in {windows:,} windows of {self.context:,} "
                "tokens. No window sees the one before it."
            )
        return Group(*notes) if notes else None

    def _ranking(self) -> Table:
        rows = drawing.table("text", ">tokens", ">logprob", ">perplexity", ">share", "")
        for scored in sorted(self.texts, key=lambda scored: -(scored.share or 0.0)):
            name, share = visible(scored.text[:60]) + "…" * (len(scored.text) > 60), scored.share or 0.0
            numbers = f"{len(scored.tokens):,}", _number(scored.logprob, otherwise="-inf"), _number(scored.perplexity)
            rows.add_row(name, *numbers, "-" if scored.share is None else percent(share), probability_bar(share))
        return rows

    def __rich__(self) -> RenderableType:
        parts: list[RenderableType | None] = [title(f"After {self.follows}") if self.follows else None]
        if len(self.texts) == 1:
            (scored,) = self.texts
            parts += [_passage(scored), _token_table(scored), title(_totals(scored)), _comparison(scored)]
        else:
            parts += [
                self._ranking(),
                "The share is of these texts' total probability. Longer texts tend to have less.",
            ]
            parts += [part for scored in self.texts for part in (_token_table(scored), _comparison(scored))]
        return drawing.sections(*parts, self._notes())
