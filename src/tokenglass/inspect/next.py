"""What the model would write next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

from rich.console import RenderableType

from tokenglass.api.distribution import PENALTIES, StageSummary, TokenProbability, sample_step
from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.fitting import prepare_fitted
from tokenglass.api.model import Model, require_loaded
from tokenglass.api.remote import RemoteModel
from tokenglass.api.requests import Schema
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.base.validate import whole
from tokenglass.base.wording import counted
from tokenglass.display.drawing import (
    ending,
    one_line,
    percent,
    probability_bar,
    probability_of,
    sections,
    stack,
    table,
    title,
    token_text,
)
from tokenglass.display.report import TableReport
from tokenglass.inspect.arguments import MOST_LISTED, PromptLike, only
from tokenglass.inspect.step import probability_table, stage_table
from tokenglass.runs.interventions import Interventions
from tokenglass.runs.record import Document, Request
from tokenglass.sampling.settings import MOST_ALTERNATIVES
from tokenglass.text.pieces import Piece
from tokenglass.text.visible import visible

SETTINGS = ("temperature", "top_k", "top_p", "min_p", "logit_bias", *PENALTIES)
FITTING = ("max_tokens", "context")  # they decide which passages of a long document are sent


@dataclass(frozen=True, repr=False)
class NextToken(TableReport):
    model: str
    prompt_tokens: int
    follows: str  # the prompt's last few tokens, as they are shown
    candidates: int
    stages: tuple[StageSummary, ...] = ()
    from_model: tuple[str, ...] = ()  # the settings that came from generation_config.json
    top: tuple[TokenProbability, ...] = ()
    named: tuple[TokenProbability, ...] = ()

    def _sentence(self, row: TokenProbability) -> str:
        if row.rank is None:
            return f"{visible(row.token)} is ruled out by the model."
        said = f"{visible(row.token)} has {percent(row.probability)}, rank {row.rank:,} of {self.candidates:,}"
        if removed_by := next((name for name, share in row.after.items() if share is None), None):
            return f"{said}; {removed_by} removes it."
        if self.stages:
            return f"{said}; after the stages {percent(row.final_probability)}, rank {row.final_rank:,}."
        return f"{said}."

    def _table_rows(self) -> Iterable[Any]:
        return {row.id: row for row in (*self.top, *self.named)}.values()

    def __rich__(self) -> RenderableType:
        heading = title(f"After {self.follows} ({counted(self.prompt_tokens, 'token')})")
        if not self.candidates:
            return sections(heading, "The model allows no token here.")
        rows = sorted({row.id: row for row in (*self.top, *self.named)}.values(), key=lambda r: r.rank or float("inf"))
        return sections(
            heading,
            probability_table(rows, self.candidates, self.stages),
            stage_table(self.stages, self.candidates) if self.stages else None,
            f"From the model's generation_config.json: {', '.join(self.from_model)}." if self.from_model else None,
            stack(*map(self._sentence, self.named)),
        )


@dataclass(frozen=True)
class Listed:
    """A token at an endpoint. The last three fields are None if it was named but not listed."""

    id: int | None
    token: Piece
    rank: int | None
    logprob: float | None
    probability: float | None


@dataclass(frozen=True, repr=False)
class ObservedNext(TableReport):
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

    def _table_rows(self) -> Iterable[Any]:
        return dict.fromkeys((*self.top, *self.named))

    def __rich__(self) -> RenderableType:
        rows, shares = table(">rank", "token", ">logprob", ">model", ""), []
        for row in self.top:
            shares.append(share := row.probability or 0)
            cells = f"{row.logprob:.3f}", percent(share), probability_bar(share)
            rows.add_row(str(row.rank), token_text(row.token, share), *cells)
        rows.add_row("", "all others", "", percent(max(0, 1 - sum(shares))), "", style="dim")
        heading = title(one_line(f"The next token of {self.model}, as {self.endpoint} reports it"))
        return sections(heading, rows, stack(*map(self._sentence, self.named)))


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
    """Ask for one token at temperature 1, where logprobs before and after the temperature agree."""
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


@overload
def next_token(model: Model, prompt: PromptLike, **options: Any) -> NextToken: ...
@overload
def next_token(model: RemoteModel, prompt: PromptLike, **options: Any) -> ObservedNext: ...
def next_token(
    model: Model | RemoteModel,
    prompt: PromptLike,
    *,
    raw: bool = False,
    system: str | None = None,
    think: bool | None = None,
    documents: Sequence[Document] = (),
    embedder: EmbedderLike = None,
    tokens: str | int | Sequence[str | int] = (),
    top: int = 10,
    schema: Schema | None = None,
    interventions: Interventions = (),
    **settings: Any,
) -> NextToken | ObservedNext:
    """The distribution of the token that `chat`, or `complete` if `raw`, would write, before and after the sampler.

    `tokens` names further ones, by text or id, whose probability and rank are wanted.
    """
    names: Sequence[Any] = tokens if isinstance(tokens, list | tuple) else [tokens]
    asked: dict[str, Any] = {
        "raw": raw,
        "system": system,
        "think": think,
        "documents": documents,
        "interventions": interventions,
    }
    if isinstance(model, RemoteModel):
        if embedder is not None:
            raise InputError("An endpoint is sent the documents whole, so an embedder has no effect. Leave it out.")
        return observed_next(model, model.request(prompt, **asked), names, top, settings | {"schema": schema})
    model, top = require_loaded(model), whole("top", top, 1, MOST_LISTED)
    named = [token_id(model, name) for name in names]
    given = only(settings, SETTINGS + FITTING, "the next token's distribution")
    request = model.request(prompt, schema=schema, **asked)
    prepared = prepare_fitted(model, request, given, ranker_for(embedder))
    ids = prepared.prompt.ids
    about = model.identity.name, len(ids), ending(prepared.prompt.tokens)
    logits = model.sequence(ids, prepared.edits).logits(len(ids) - 1, len(ids))[0]
    step = sample_step(model, logits, prepared.settings, ids, 0, top, mask=prepared.mask(), named=named)
    if step is None or step.stuck:
        return NextToken(*about, candidates=0)
    return NextToken(
        *about,
        candidates=step.candidates,
        stages=step.stages,
        from_model=tuple(name for name in SETTINGS if prepared.setting_sources[name] == "generation_config"),
        top=tuple(row for row in step.rows if row.id in step.best),
        named=tuple(row for token in named for row in step.rows if row.id == token),
    )
