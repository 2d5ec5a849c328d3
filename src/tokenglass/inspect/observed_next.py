"""What a model at an endpoint would write next, as far as its logprobs show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Group, RenderableType

from tokenglass.api.remote import RemoteModel
from tokenglass.base.errors import InputError
from tokenglass.base.validate import whole
from tokenglass.display import drawing
from tokenglass.display.drawing import one_line, percent, probability_of
from tokenglass.display.report import Report
from tokenglass.runs.record import Request
from tokenglass.sampling.settings import MOST_ALTERNATIVES
from tokenglass.text.pieces import Piece
from tokenglass.text.visible import visible


@dataclass(frozen=True)
class Listed:
    """The last three are None for a token that was named and that the endpoint did not list."""

    id: int | None
    token: Piece
    rank: int | None
    logprob: float | None
    probability: float | None


@dataclass(frozen=True, repr=False)
class ObservedNext(Report):
    kind: str
    model: str
    endpoint: str
    prompt_tokens: int | None
    top: tuple[Listed, ...]
    named: tuple[Listed, ...]

    def _sentence(self, row: Listed) -> str:
        if row.probability is not None:
            return f"{visible(row.token)} has {percent(row.probability)}, rank {row.rank}."
        most = percent(self.top[-1].probability or 0)
        return f"{visible(row.token)} is not among these {len(self.top)}. If it is one token, it has {most} at most."

    def __rich__(self) -> RenderableType:
        rows, shares = drawing.table(">rank", "token", ">logprob", ">model", ""), []
        for row in self.top:
            shares.append(share := row.probability or 0)
            cells = f"{row.logprob:.3f}", percent(share), drawing.probability_bar(share)
            rows.add_row(str(row.rank), drawing.token_text(row.token, share), *cells)
        rows.add_row("", "all others", "", percent(max(0, 1 - sum(shares))), "", style="dim")
        heading = drawing.title(one_line(f"The next token of {self.model}, as {self.endpoint} reports it"))
        return drawing.sections(heading, rows, Group(*map(self._sentence, self.named)) if self.named else None)


def _named(name: Any, top: Sequence[Listed]) -> Listed:
    if isinstance(name, int) and not isinstance(name, bool):
        name = f"id:{name}"
    if not isinstance(name, str) or not name:
        raise InputError(f"{name!r:.80} does not name a token. Give its text.")
    if name.startswith("id:") and top[0].id is None:
        raise InputError("This endpoint gives no token ids. Name the token by its text.")
    found = (row for row in top if name in (row.token, visible(row.token), f"id:{row.id}"))
    return next(found, Listed(None, name, None, None, None))


def observed_next(
    model: RemoteModel, request: Request, names: Sequence[Any], top: int, settings: Mapping[str, Any]
) -> ObservedNext:
    """It asks at temperature 1, where it is all one whether the endpoint reports before or after the temperature."""
    for name in (name for name, value in settings.items() if value is not None):
        raise InputError(f"An endpoint does not show what {name} does to the distribution. Leave it out.")
    asked = {"max_tokens": 1, "temperature": 1, "top_logprobs": whole("top", top, 1, MOST_ALTERNATIVES)}
    run = model.start(replace(model.prepare(request, asked), streamed=False)).run
    if not (run.steps and run.steps[0].top):
        raise InputError(f"{model.endpoint} gave no alternatives for the next token. Use one that gives logprobs.")
    ranked = enumerate(run.steps[0].top[:top], 1)
    listed = tuple(Listed(t.id, t.token, rank, t.logprob, probability_of(t.logprob)) for rank, t in ranked)
    named = tuple(_named(name, listed) for name in names)
    return ObservedNext("observed", model.identity.name, model.endpoint, run.usage.prompt_tokens, listed, named)
