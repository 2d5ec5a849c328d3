"""Asking a recorded request again, with another model, other settings or an edited prompt."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.protocol import AnswerStream, LanguageModel
from tokenglass.api.recorded_model import ModelRef, load_for, mismatches
from tokenglass.api.recorded_request import without_origins
from tokenglass.api.requests import build_request
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import listed
from tokenglass.prompt.editing import with_replaced, with_system
from tokenglass.remote.incoming import foreign_fields, refuse_partial
from tokenglass.remote.outgoing import SENT
from tokenglass.runs.interventions import Interventions, as_interventions
from tokenglass.runs.lookup import RunRef, open_run
from tokenglass.runs.record import Request, Run
from tokenglass.runs.tags import as_tags
from tokenglass.sampling.settings import checked

BY_TOKEN_ID = ("logit_bias", "stop_ids", "end_ids")
KEPT = (
    *("tools", "tool_choice", "parallel_tool_calls", "schema", "strict"),
    *("prefill", "notes", "left_out", "interventions"),
)
# Fields of an observed body that the record's request and settings stand for, or that only shape the reply.
RECORDED = (
    *(*SENT, "model", "max_completion_tokens", "repeat_penalty", "n", "logprobs", "stream", "stream_options"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "user", "metadata"),
)


def model_to_ask(run: Run, model: ModelRef | LanguageModel[Any] | None, threads: int | None) -> LanguageModel[Any]:
    if isinstance(model, LanguageModel):
        return model
    if model is not None:
        return load(model, threads=threads)
    if run.exchange:
        raise InputError(
            f"Run {run.id} was observed at {run.exchange.endpoint}, which is not contacted unasked. "
            "Give --endpoint URL, or -m for a local model (in Python, model=)."
        )
    loaded = load_for(run, threads=threads)
    if other := mismatches(run, loaded.identity, loaded.numerics):
        announce(f"Since run {run.id}, the model has changed in its {listed(map(str, other))}.")
    return loaded


def for_model(request: Request, run: Run, model: LanguageModel[Any]) -> Request:
    """Build a request afresh, with this model's template and control tokens."""
    refuse_partial(run)
    if request.ids is not None and model.identity.tokenizer != run.model.tokenizer:
        raise InputError(f"The prompt of run {run.id} is token ids, and this model has other tokens. Use the run's.")
    variables = {name: value for name, value in request.variables.items() if not name.endswith(("_token", "_tokens"))}
    if variables and model.language is None:
        announce(f"An endpoint applies its own template, so it is not given {listed(variables)}.")
    if set(request.interventions) & set(run.request.interventions) and model.identity.weights != run.model.weights:
        announce(f"The interventions of run {run.id} were made for other weights, and may mean nothing in these.")
    prompt: Any = next(given for given in (request.messages, request.text, request.ids) if given is not None)
    fresh = build_request(
        model.language,
        prompt,
        None,
        request.documents,
        variables if model.language else None,
        raw=request.messages is None,
        **{name: getattr(request, name) for name in KEPT},
    )
    placed = {name: getattr(request, name) for name in ("summaries", "documents_first", "tags", "retrieval")}
    return dataclasses.replace(fresh, date=fresh.date and (request.date or fresh.date), **placed)


def _carried(run: Run, model: LanguageModel[Any], given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the run's own settings that this model can take, and the names of those that it cannot.

    Those that came from a model are left to the one that answers now.
    """
    same_weights, local = model.identity.weights == run.model.weights, isinstance(model, Model)
    same_tokens = model.identity.tokenizer == run.model.tokenizer and (local or model.identity.name == run.model.name)
    carried, lost = {}, []
    for name, source in run.setting_sources.items():
        if name == "context":
            wanted = local and (same_weights or source == "request")
        else:
            wanted = source in ("request", "server") or (source == "chosen" and local)
        if wanted and name not in given and (value := getattr(run.settings, name, None)) is not None:
            if (local or name in SENT) and (same_tokens or name not in BY_TOKEN_ID):
                carried[name] = value
            else:
                lost.append(name)
    return carried, lost


def start_rerun(
    run: Run, request: Request, model: LanguageModel[AnswerStream], settings: Mapping[str, Any]
) -> AnswerStream:
    """Begin a child of `run`, on its request as edited."""
    request, given = for_model(request if run.trusted else without_origins(request), run, model), checked(settings)
    carried, lost = _carried(run, model, given)
    fields = {k: v for k, v in run.exchange.parameters.items() if k not in RECORDED} if run.exchange else {}
    prepared = model.prepare(request, carried | given)
    if isinstance(model, Model):
        sources = prepared.setting_sources | {name: run.setting_sources[name] for name in carried}
        prepared, lost = dataclasses.replace(prepared, setting_sources=sources), [*lost, *fields]
    else:
        lost += (foreign := foreign_fields(run.exchange))
        sent = {name: value for name, value in fields.items() if name not in foreign}
        prepared = dataclasses.replace(prepared, given=sent | prepared.given)
    if lost:
        announce(notice := f"These do not apply to {model.identity.name}, and were left out: {', '.join(lost)}.")
        prepared = dataclasses.replace(prepared, notices=(*prepared.notices, notice))
    return model.start(prepared, choice=run.choice, parent=run.id)


def request_with(
    run: Run,
    system: str | None,
    replace: Mapping[str, str] | None,
    tags: Mapping[str, str] | None,
    interventions: Interventions,
) -> Request:
    request = with_replaced(run.request, replace) if replace else run.request
    request = request if system is None else with_system(request, system)
    if interventions is not None:
        request = dataclasses.replace(request, interventions=as_interventions(interventions))
    return dataclasses.replace(request, tags=as_tags((request.tags or {}) | (as_tags(tags) or {})))


def rerun(
    run: RunRef,
    model: ModelRef | LanguageModel[Any] | None = None,
    *,
    system: str | None = None,
    replace: Mapping[str, str] | None = None,
    tags: Mapping[str, str] | None = None,
    interventions: Interventions = None,
    threads: int | None = None,
    **settings: Any,
) -> Run:
    """Ask a run's request again, and return a run whose `parent` it is. What is not changed stays, the seed too.

    `replace` maps texts in the messages, documents and descriptions of tools to new ones. `interventions` take the
    place of the run's, so an empty list asks without any.
    """
    request = request_with(parent := open_run(run), system, replace, tags, interventions)
    return start_rerun(parent, request, model_to_ask(parent, model, threads), settings).run
