"""From OpenAI's fields to prepared requests. It is slow work, for a thread."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fastapi import Response

from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.requests import build_request
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.wording import some_of
from tokenglass.prompt.messages import called_name
from tokenglass.runs.interventions import as_interventions
from tokenglass.runs.record import Request
from tokenglass.sampling.settings import Settings, checked
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import check_body, json_response
from tokenglass.server.catalog import other_model_notices
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.chat_form import ChatForm
from tokenglass.server.generation.events import LogprobOptions
from tokenglass.server.generation.fields import ChatBody, CompletionBody, ResponseFormat, each_prompt
from tokenglass.server.generation.plan import Answers, ResponsePlan, Writer
from tokenglass.server.generation.unsupported import ignored_fields, ignored_notices, refuse_settings
from tokenglass.server.labels import labels_of
from tokenglass.server.options import MOST_CHOICES
from tokenglass.server.remarks import remarks
from tokenglass.server.served_model import ServedModels
from tokenglass.text.reasoning import reasoning_variables, with_think, without_think
from tokenglass.text.visible import harmless

_SAME_NAME = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "max_tokens", "stop", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "penalty_window"),
)
_SETTINGS = {name: name for name in _SAME_NAME} | {"max_completion_tokens": "max_tokens", "stop_token_ids": "stop_ids"}


class Translation:
    """One body, with what has been noted about it so far. Making one waits for the body's model."""

    def __init__(
        self,
        models: ServedModels,
        active: ActiveRequest,
        body: ChatBody | CompletionBody | ChatForm,
        *,
        answering: bool = True,  # False if the prompt is only rendered, so that a refusal is no run
    ) -> None:
        form = body if isinstance(body, ChatForm) else ChatForm()
        for refusal in form.refusals:
            raise refusal
        if isinstance(body, ChatForm):
            is_chat = "messages" in form.fields
            body = check_body(ChatBody, form.fields) if is_chat else check_body(CompletionBody, form.fields)
        self.body, self._active, self._answering = body, active, answering
        self._names, self.notices = form.names, list(form.notices)
        self._without_effect = list(form.ignored)  # fields that are known, and do nothing this time
        self.served = models.use(body.model, active)

    @property
    def ignored(self) -> tuple[str, ...]:
        return ignored_fields(self.body, self._without_effect)

    def plan(self, writer: Callable[[Answers], Writer]) -> ResponsePlan:
        body, echo = self.body, isinstance(self.body, CompletionBody) and self.body.echo
        if isinstance(body, CompletionBody):
            alternatives = body.logprobs
        elif body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs. Set that to true.", "invalid_value", "top_logprobs")
        else:
            alternatives = (body.top_logprobs or 0) if body.logprobs else None
        logprobs = None if alternatives is None else LogprobOptions(alternatives, body.logprobs_mode == "post_sampler")
        return ResponsePlan(self.served, self.prompts(), writer, body.n, body.stream, logprobs, echo, self.ignored)

    def prompts(self) -> list[PreparedRequest]:
        return [self._chat(self.body)] if isinstance(self.body, ChatBody) else self._completions(self.body)

    def count(self) -> int:
        """Count the tokens of a chat's prompt, whether or not they fit."""
        assert isinstance(self.body, ChatBody)
        return self.served.count(self._chat_request(self.body))

    def _chat(self, body: ChatBody) -> PreparedRequest:
        refuse_settings(body, body.n, raw=False)
        settings, request = self._settings(body.top_logprobs), self._chat_request(body)
        with self._overflow_of("messages", request, settings):
            return self._noted(self.served.prepare_chat(request, settings, body.overflow, self._active))

    def _chat_request(self, body: ChatBody) -> Request:
        last = body.messages[-1]
        if (prefill := body.continue_final_message) and body.add_generation_prompt:
            both = "add_generation_prompt opens a new message, and continue_final_message goes on with the last."
            raise ApiError(400, f"{both} Set one of them.", "invalid_value", "add_generation_prompt")
        if prefill is None:
            prefill = last.role == "assistant" and not last.tool_calls and not body.add_generation_prompt
        variables = self._variables(body)
        if body.add_generation_prompt is False and not prefill:
            variables["add_generation_prompt"] = False
        tools, tool_choice = self._tools(body.tools or (), body.tool_choice)
        return build_request(
            self.served.model.language,
            [message.model_dump(exclude_unset=True) for message in body.messages],
            variables=variables,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=body.parallel_tool_calls,
            prefill=prefill,
            **_format(body.response_format),
            **self._shared(),
        )

    def _completions(self, body: CompletionBody) -> list[PreparedRequest]:
        refuse_settings(body, body.n, raw=True)
        settings, wanted, prepared = self._settings(body.logprobs), _format(body.response_format) | self._shared(), []
        for prompt in _prompts(body):
            request = self.served.model.request(prompt, raw=True, **wanted)
            with self._overflow_of("prompt", request, settings):
                prepared.append(self._noted(self.served.prepare_raw(request, settings)))
        return prepared

    def _shared(self) -> dict[str, Any]:
        """Return what a chat and a completion both carry: labels and interventions."""
        own, body = self.served.service.options.tags, self.body
        labels, notices = labels_of(own, body.user, body.metadata, self._active.traceparent)
        self.notices += notices
        try:
            return labels | {"interventions": as_interventions(body.interventions)}
        except InputError as error:
            raise ApiError(400, str(error), "invalid_value", "interventions") from None

    def _settings(self, alternatives: int | None) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for given, name in _SETTINGS.items():
            try:
                settings |= checked({name: self._meaning(name, getattr(self.body, given))})
            except InputError as error:
                raise ApiError(400, str(error), "invalid_value", self._names.get(given, given)) from None
        if (alternatives or 0) > Settings.top_logprobs:
            settings["top_logprobs"] = alternatives
        return settings

    def _meaning(self, name: str, value: Any) -> Any:
        """Convert the values with which clients switch a setting off."""
        if value == -1 and name in ("top_k", "max_tokens"):
            return 0 if name == "top_k" else self.served.context
        if name == "stop" and "" in (stops := value if isinstance(value, list) else [value]):
            self.notices.append("An empty stop string has no effect.")
            return [stop for stop in stops if stop] or None
        return value

    def _variables(self, body: ChatBody) -> dict[str, Any]:
        """Return the template's variables. Of several fields that speak of reasoning, the first to be read wins."""
        variables = dict(body.chat_template_kwargs or {})
        for name, effort in _efforts(body):
            wanted, notices = reasoning_variables(self.served.model.language.template or "", effort)
            if wanted and not wanted.keys() & variables.keys():
                variables |= wanted
                self.notices += notices
            elif not wanted or not wanted.items() <= variables.items():
                self._without_effect.append(self._names.get(name, name))
        if (think := self.served.service.options.think) is not None and without_think(variables)[1] is None:
            return with_think(self.served.model.language.template, variables, think)
        return variables

    def _tools(self, tools: Sequence[dict[str, Any]], choice: Any) -> tuple[Sequence[dict[str, Any]], Any]:
        """Turn a choice of `allowed_tools` into a shorter list of tools and a plain choice."""
        if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
            return tools, "required" if choice == "any" else choice
        allowed, offered = choice.get("allowed_tools", choice), list(map(called_name, tools))
        mode, listed = (allowed.get("mode"), allowed.get("tools")) if isinstance(allowed, dict) else (None, None)
        if mode not in ("auto", "required") or not isinstance(listed, list):
            message = "allowed_tools needs a mode, auto or required, and a list of tools. Give both."
            raise ApiError(400, message, "invalid_value", "tool_choice")
        names = dict.fromkeys(map(called_name, listed))
        if unknown := names.keys() - set(offered):
            message = f"allowed_tools names {min(unknown, key=str)!r:.80}, which is not in tools. Add it there."
            raise ApiError(400, message, "invalid_value", "tool_choice")
        if hidden := [name[:80] for name in offered if name and name not in names]:
            self.notices.append(harmless(f"By allowed_tools, the model was not shown {some_of(hidden, 10)}."))
        return [tool for tool, name in zip(tools, offered, strict=True) if not name or name in names], mode

    @contextmanager
    def _overflow_of(self, param: str, request: Request, settings: dict[str, Any]) -> Iterator[None]:
        try:
            yield
        except ContextLengthError as error:
            told = self.served.record_refusal(request, settings, error, self._active) if self._answering else error
            message = f"This model's maximum context length is {self.served.context} tokens. {told}"
            raise ApiError(400, message, "context_length_exceeded", self._names.get(param, param)) from None

    def _noted(self, prepared: PreparedRequest) -> PreparedRequest:
        others = *ignored_notices(self.ignored), *other_model_notices(self.body.model, self.served.name)
        return replace(prepared, notices=(*prepared.notices, *self.notices, *others))


def counted_response(translation: Translation, **more: str) -> Response:
    counted = {**more, "input_tokens": translation.count(), "tokenglass": remarks(translation.notices)}
    return json_response(counted, translation.ignored)


def _efforts(body: ChatBody) -> Iterator[tuple[str, str | bool]]:
    """Yield each field that asks for more or less reasoning, with a level or a plain yes or no."""
    given = {
        "reasoning_effort": body.reasoning_effort,
        "reasoning.effort": body.reasoning and body.reasoning.effort,
        "reasoning.enabled": body.reasoning and body.reasoning.enabled,
        "thinking.type": body.thinking and body.thinking.type != "disabled",
        "think": body.think,
    }
    yield from ((name, effort) for name, effort in given.items() if isinstance(effort, str | bool))


def _format(wanted: ResponseFormat | None) -> dict[str, Any]:
    """Return the request's `schema` and `strict`."""
    if wanted is None:
        return {}
    if (wanted.type == "json_schema") != (wanted.json_schema is not None):
        message = "response_format takes json_schema when its type is json_schema, and not otherwise. Mend it."
        raise ApiError(400, message, "invalid_value", "response_format.json_schema")
    if wanted.json_schema:
        return {"schema": wanted.json_schema.definition, "strict": bool(wanted.json_schema.strict)}
    return {"schema": {"type": "object"}} if wanted.type == "json_object" else {}


def _prompts(body: CompletionBody) -> list[Any]:
    prompts = each_prompt(body.prompt)
    if (count := len(prompts) * body.n) > MOST_CHOICES:
        message = f"The prompts and n make {count:,} answers, and the limit is {MOST_CHOICES}. Send several requests."
        raise ApiError(400, message, "invalid_value", "prompt")
    return prompts
