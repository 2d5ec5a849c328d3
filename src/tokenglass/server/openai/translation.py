"""From OpenAI's fields to prepared requests. It is slow work, for a thread."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.requests import build_request
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.wording import some_of
from tokenglass.prompt.messages import called_name
from tokenglass.runs.record import Request
from tokenglass.sampling.settings import Settings, checked
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.errors import ApiError
from tokenglass.server.labels import labels_of
from tokenglass.server.openai.requests import ChatBody, CompletionBody, ResponseFormat, Sampling
from tokenglass.server.openai.unsupported import ignored_fields, refuse_settings
from tokenglass.server.options import MOST_CHOICES
from tokenglass.server.served_model import ServedModel
from tokenglass.text.reasoning import reasoning_variables
from tokenglass.text.visible import harmless

_SAME_NAME = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "max_tokens", "stop", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "penalty_window"),
)
_SETTINGS = {name: name for name in _SAME_NAME} | {"max_completion_tokens": "max_tokens", "stop_token_ids": "stop_ids"}


@dataclass
class Translation:
    """One body, with what has been noted about it so far."""

    served: ServedModel
    body: Sampling
    traceparent: str | None = None
    answering: bool = True  # False if the prompt is only rendered, so that a refusal is no run
    without_effect: list[str] = field(default_factory=list)  # fields that are known, and do nothing this time
    notices: list[str] = field(default_factory=list)

    @property
    def ignored(self) -> tuple[str, ...]:
        return (*self.without_effect, *ignored_fields(self.body))

    def chat(self, body: ChatBody, active: ActiveRequest) -> PreparedRequest:
        refuse_settings(body, body.n, raw=False)
        settings, last = self._settings(body.top_logprobs), body.messages[-1]
        if (prefill := body.continue_final_message) and body.add_generation_prompt:
            both = "add_generation_prompt opens a new message, and continue_final_message goes on with the last."
            raise ApiError(400, f"{both} Set one of them.", "invalid_value", "add_generation_prompt")
        if prefill is None:
            prefill = last.role == "assistant" and not last.tool_calls and not body.add_generation_prompt
        variables = self._variables(body)
        if body.add_generation_prompt is False and not prefill:
            variables["add_generation_prompt"] = False
        tools, tool_choice = self._tools(body.tools or (), body.tool_choice)
        request = build_request(
            self.served.model.language,
            [message.model_dump(exclude_unset=True) for message in body.messages],
            variables=variables,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=body.parallel_tool_calls,
            prefill=prefill,
            **_format(body.response_format),
            **self._labels(),
        )
        with self._overflow_of("messages", request, settings, active):
            return self._noted(self.served.prepare_chat(request, settings, body.overflow, active))

    def completions(self, body: CompletionBody, active: ActiveRequest) -> list[PreparedRequest]:
        refuse_settings(body, body.n, raw=True)
        settings, wanted, prepared = self._settings(body.logprobs), _format(body.response_format) | self._labels(), []
        for prompt in _prompts(body):
            request = self.served.model.request(prompt, raw=True, **wanted)
            with self._overflow_of("prompt", request, settings, active):
                prepared.append(self._noted(self.served.prepare_raw(request, settings)))
        return prepared

    def _labels(self) -> dict[str, Any]:
        own, body = self.served.service.options.tags, self.body
        labels, notices = labels_of(own, body.user, body.metadata, self.traceparent)
        self.notices += notices
        return labels

    def _settings(self, alternatives: int | None) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for given, name in _SETTINGS.items():
            try:
                settings |= checked({name: self._meaning(name, getattr(self.body, given))})
            except InputError as error:
                raise ApiError(400, str(error), "invalid_value", given) from None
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
                self.without_effect.append(name)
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
    def _overflow_of(
        self, param: str, request: Request, settings: dict[str, Any], active: ActiveRequest
    ) -> Iterator[None]:
        try:
            yield
        except ContextLengthError as error:
            told = self.served.record_refusal(request, settings, error, active) if self.answering else error
            message = f"This model's maximum context length is {self.served.context} tokens. {told}"
            raise ApiError(400, message, "context_length_exceeded", param) from None

    def _noted(self, prepared: PreparedRequest) -> PreparedRequest:
        notices, named = [*prepared.notices, *self.notices], self.body.model
        if ignored := self.ignored:
            notices.append(f"These fields of the request have no effect here: {', '.join(ignored)}.")
        if named and named != self.served.name:
            notices.append(harmless(f"The request named the model {named[:200]}, and {self.served.name} answered."))
        return replace(prepared, notices=tuple(notices))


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
    several = isinstance(body.prompt, list) and body.prompt and not isinstance(body.prompt[0], int)
    prompts: list[Any] = list(body.prompt) if several else [body.prompt]
    if (count := len(prompts) * body.n) > MOST_CHOICES:
        message = f"The prompts and n make {count:,} answers, and the limit is {MOST_CHOICES}. Send several requests."
        raise ApiError(400, message, "invalid_value", "prompt")
    return prompts
