"""Turning a body into prepared requests. It is slow work, for a thread."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from tokenglass.api.background import usable_context
from tokenglass.api.fitting import Fitter
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.requests import build_request
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.runs.record import Run
from tokenglass.sampling.settings import Settings, checked
from tokenglass.server.errors import ApiError
from tokenglass.server.openai.plan import CancelScope
from tokenglass.server.openai.requests import ChatBody, CompletionBody, ResponseFormat, Sampling
from tokenglass.server.openai.unsupported import ignored_fields, refuse_settings
from tokenglass.server.options import MOST_CHOICES
from tokenglass.server.service import Service, from_app_state
from tokenglass.text.visible import harmless

_SAME_NAME = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "max_tokens", "stop", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "penalty_window"),
)
_SETTINGS = {name: name for name in _SAME_NAME} | {"max_completion_tokens": "max_tokens", "stop_token_ids": "stop_ids"}

_cancel_scope = ContextVar[CancelScope]("cancel_scope")  # the fitter is shared, and each summary belongs to one request


def _settings(body: Sampling, alternatives: int | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for field, name in _SETTINGS.items():
        value = getattr(body, field)
        try:
            settings |= checked({name: 0 if (name, value) == ("top_k", -1) else value})
        except InputError as error:
            raise ApiError(400, str(error), "invalid_value", field) from None
    if (alternatives or 0) > Settings.top_logprobs:
        settings["top_logprobs"] = alternatives
    return settings


def _schema(wanted: ResponseFormat | None) -> dict[str, Any] | None:
    if wanted is None:
        return None
    if (wanted.type == "json_schema") != (wanted.json_schema is not None):
        message = "response_format takes json_schema when its type is json_schema, and not otherwise. Mend it."
        raise ApiError(400, message, "invalid_value", "response_format.json_schema")
    if wanted.json_schema:
        return wanted.json_schema.definition
    return {"type": "object"} if wanted.type == "json_object" else None


def _prompts(body: CompletionBody) -> list[Any]:
    several = isinstance(body.prompt, list) and body.prompt and not isinstance(body.prompt[0], int)
    prompts: list[Any] = list(body.prompt) if several else [body.prompt]
    if (count := len(prompts) * body.n) > MOST_CHOICES:
        message = f"The prompts and n make {count:,} answers, and the limit is {MOST_CHOICES}. Send several requests."
        raise ApiError(400, message, "invalid_value", "prompt")
    return prompts


def _fingerprint(model: Model) -> str:
    """Name all that the logits depend on besides the ids: weights, adapter and numerics."""
    identity, numerics = model.identity, model.numerics
    hashes = identity.weights[:12], identity.adapter and identity.adapter[:8]
    arithmetic = f"n{numerics.version}", numerics.quantization, numerics.cache, numerics.rotary
    return "-".join(filter(None, ("tg", *hashes, *arithmetic)))


def imposed_settings(model: Model) -> dict[str, int]:
    return {"context": context} if (context := usable_context(model)) < model.context else {}


class ServedModel:
    def __init__(self, model: Model, service: Service) -> None:
        self.model, self.service, self.name, self.since = model, service, service.name, int(time.time())
        self._imposed = imposed_settings(model)
        self.context, self.fingerprint = usable_context(model), _fingerprint(model)
        self._fitter = Fitter(model, self._summary)

    def chat(self, body: ChatBody, cancel_scope: CancelScope) -> PreparedRequest:
        refuse_settings(body)
        settings, last = _settings(body, body.top_logprobs) | self._imposed, body.messages[-1]
        if (prefill := body.continue_final_message) and body.add_generation_prompt:
            both = "add_generation_prompt opens a new message, and continue_final_message goes on with the last."
            raise ApiError(400, f"{both} Set one of them.", "invalid_value", "add_generation_prompt")
        if prefill is None:
            prefill = last.role == "assistant" and not last.tool_calls and not body.add_generation_prompt
        variables = dict(body.chat_template_kwargs or {})
        if body.add_generation_prompt is False and not prefill:
            variables["add_generation_prompt"] = False
        request = build_request(
            self.model.language,
            [message.model_dump(exclude_unset=True) for message in body.messages],
            variables=variables,
            tools=body.tools or (),
            tool_choice=body.tool_choice,
            parallel_tool_calls=body.parallel_tool_calls,
            schema=_schema(body.response_format),
            prefill=prefill,
        )
        with self._openai_overflow("messages"):
            if body.overflow == "error":
                self._refuse_huge(sum(len(message["content"]) for message in request.messages or ()))
                return self._with_notices(self.model.prepare(request, settings), body)
            self._refuse_huge(len(request.messages[-1]["content"]) if request.messages else 0)
            token = _cancel_scope.set(cancel_scope)
            try:
                prepared, fitted = self._fitter.prepare(request, settings, body.overflow)
            finally:
                _cancel_scope.reset(token)
        if fitted.summary:
            notice = f"Run {fitted.summary.runs[-1]} wrote the summary."
            prepared = replace(prepared, notices=(*prepared.notices, notice))
        return self._with_notices(prepared, body)

    def completions(self, body: CompletionBody) -> list[PreparedRequest]:
        refuse_settings(body)
        settings, schema = _settings(body, body.logprobs) | self._imposed, _schema(body.response_format)
        prompts = []
        with self._openai_overflow("prompt"):
            for prompt in _prompts(body):
                if isinstance(prompt, str):
                    self._refuse_huge(len(prompt))
                elif len(prompt) > self.context:
                    raise ContextLengthError(f"The prompt has {len(prompt):,} tokens. Shorten it.")
                request = self.model.request(prompt, raw=True, schema=schema)
                prompts.append(self._with_notices(self.model.prepare(request, settings), body))
        return prompts

    @cached_property
    def _longest_token(self) -> int:
        return max(len(self.model.tokenizer.piece(token)) for token in self.model.tokenizer.ids)

    def _refuse_huge(self, characters: int) -> None:
        """Refuse a text that cannot fit, without the seconds it takes to tokenize megabytes."""
        if characters > max(1 << 16, self.context) and (least := characters // self._longest_token) > self.context:
            raise ContextLengthError(f"The prompt has at least {least:,} tokens. Shorten it.")

    @contextmanager
    def _openai_overflow(self, field: str) -> Iterator[None]:
        try:
            yield
        except ContextLengthError as error:
            message = f"This model's maximum context length is {self.context} tokens. {error}"
            raise ApiError(400, message, "context_length_exceeded", field) from None

    def _with_notices(self, prepared: PreparedRequest, body: Sampling) -> PreparedRequest:
        notices = list(prepared.notices)
        if ignored := ignored_fields(body):
            notices.append(f"These fields of the request have no effect here: {', '.join(ignored)}.")
        if body.model and body.model != self.name:
            notices.append(harmless(f"The request named the model {body.model[:200]}, and {self.name} answered."))
        sources = prepared.setting_sources | dict.fromkeys(self._imposed, "server")
        return replace(prepared, notices=tuple(notices), setting_sources=sources)

    def _summary(self, prepared: PreparedRequest) -> Run:
        cancel_scope, stream = _cancel_scope.get(), self.model.start(prepared)
        cancel_scope.adopt(stream.watch(lambda: None))
        try:
            run = stream.run
        finally:
            cancel_scope.summaries.append(stream.cancel())
        cancel_scope.check()  # a summary that was cut short must not be remembered
        return run


ServedModelOf = Annotated[ServedModel, from_app_state("served")]
