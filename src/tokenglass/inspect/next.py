"""What the model would write next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from rich.console import Group, RenderableType

from tokenglass.api.distribution import PENALTIES, StageSummary, TokenProbability, sample_step
from tokenglass.api.fitting import fit_documents
from tokenglass.api.model import Model
from tokenglass.api.requests import Schema
from tokenglass.api.token_names import token_id
from tokenglass.base.validate import whole
from tokenglass.base.wording import counted
from tokenglass.display.drawing import ending, percent, sections, title
from tokenglass.display.report import Report
from tokenglass.inspect.arguments import MOST_LISTED, PromptLike, loaded, only
from tokenglass.inspect.step import probability_table, stage_table
from tokenglass.runs.record import Document
from tokenglass.text.visible import visible

if TYPE_CHECKING:
    from tokenglass.api.remote import RemoteModel
    from tokenglass.inspect.observed_next import ObservedNext

SETTINGS = ("temperature", "top_k", "top_p", "min_p", "logit_bias", *PENALTIES)
FITTING = ("max_tokens", "context")  # they decide which passages of a long document are sent


@dataclass(frozen=True, repr=False)
class NextToken(Report):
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
            Group(*map(self._sentence, self.named)) if self.named else None,
        )


@overload
def next_token(model: Model, prompt: PromptLike, **options: Any) -> NextToken: ...
@overload
def next_token(model: "RemoteModel", prompt: PromptLike, **options: Any) -> "ObservedNext": ...
def next_token(
    model: "Model | RemoteModel",
    prompt: PromptLike,
    *,
    raw: bool = False,
    system: str | None = None,
    documents: Sequence[Document] = (),
    tokens: str | int | Sequence[str | int] = (),
    top: int = 10,
    schema: Schema | None = None,
    **settings: Any,
) -> "NextToken | ObservedNext":
    """The distribution of the token that `chat`, or `complete` if `raw`, would write, before and after the sampler.

    `tokens` names further ones, by text or id, whose probability and rank are wanted.
    """
    names: Sequence[Any] = tokens if isinstance(tokens, list | tuple) else [tokens]
    if not isinstance(model, Model) and hasattr(model, "endpoint"):
        from tokenglass.inspect.observed_next import observed_next

        request = model.request(prompt, raw=raw, system=system, documents=documents)
        return observed_next(model, request, names, top, settings | {"schema": schema})
    model, top = loaded(model), whole("top", top, 1, MOST_LISTED)
    named, given = (
        [token_id(model, name) for name in names],
        only(settings, SETTINGS + FITTING, "the next token's distribution"),
    )
    request = model.request(prompt, raw=raw, system=system, documents=documents, schema=schema)
    prepared = model.prepare(fit_documents(model, request, given), given)
    ids = prepared.prompt.ids
    about = model.identity.name, len(ids), ending(prepared.prompt.tokens)
    step = sample_step(
        model, model.logits(ids, len(ids) - 1)[0], prepared.settings, ids, 0, top, 0, prepared.mask(), named
    )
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
