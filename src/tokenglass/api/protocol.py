"""What a local model and one at an endpoint have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, Self, TypeVar, overload

from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.requests import Messages, Schema, build_request
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.notices import announce
from tokenglass.checkpoints.folder import Language
from tokenglass.runs.interventions import Interventions
from tokenglass.runs.record import Document, Identity, Request, Run, Withheld
from tokenglass.sampling.settings import Settings

MOST_REMEMBERED = 1000  # notices; some quote the request, and a server meets ever new ones
_OF_A_CHAT = ("system", "think", "notes", "left_out", "tools", "tool_choice", "parallel_tool_calls", "prefill")


class RunFailed(TokenglassError):
    """A run ended with the stop reason `error`. `run` holds the steps until then."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.stop_detail)
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.run,), vars(self)


class SchemaFailed(RunFailed, InputError):
    """A run failed because its schema, or a tool's, proved too costly to follow."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `run` holds it, with the stop reason `cancelled`."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.run,), vars(self)


class AnswerStream(Iterator[str]):
    """An answer being written. Iterate for pieces of text, which join to `run.text`."""

    id: str

    @property
    def run(self) -> Run:
        """The record. If the answer is unfinished, this finishes it."""
        for _ in self:
            pass
        return self.cancel()

    @abstractmethod
    def cancel(self) -> Run: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


S = TypeVar("S", bound=AnswerStream, covariant=True)


class LanguageModel(ABC, Generic[S]):
    """The base of local and remote models. Every answer takes three calls: `request`, `prepare` and `start`."""

    identity: Identity
    language: Language | None = None  # the tokenizer and template; an endpoint's cannot be seen

    def __init__(self) -> None:
        self.on_run: Callable[[Run], object] | None = None  # is called with each run as it ends
        self._announced: set[str] = set()

    def request(
        self,
        prompt: Any,
        *,
        raw: bool = False,
        system: str | None = None,
        documents: Sequence[Document] = (),
        **more: Any,
    ) -> Request:
        """Build the request that `chat` would make, or `complete` if `raw`."""
        return build_request(self.language, prompt, system, documents, raw=raw, **more)

    @abstractmethod
    def resolve(self, given: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
        """Return the settings in effect, and the source of each."""

    @abstractmethod
    def prepare(self, request: Request, given: Mapping[str, Any]) -> PreparedRequest:
        """Check a request, assemble its prompt and resolve the settings that were `given`."""

    @abstractmethod
    def start(self, order: PreparedRequest, *, choice: int = 0, parent: str | None = None) -> S:
        """Begin an answer. Answers to one request differ by `choice`."""

    @overload
    def chat(self, prompt: Messages, *, stream: Literal[False] = False, **options: Any) -> Run: ...
    @overload
    def chat(self, prompt: Messages, *, stream: Literal[True], **options: Any) -> S: ...
    def chat(
        self,
        prompt: Messages,
        *,
        stream: bool = False,
        system: str | None = None,
        documents: Sequence[Document] = (),
        template_variables: Mapping[str, Any] | None = None,
        think: bool | None = None,
        tools: Sequence[Mapping[str, Any]] | None = (),
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        schema: Schema | None = None,
        prefill: bool | str = False,
        notes: Sequence[Document] = (),
        left_out: Sequence[Withheld] = (),
        tags: Mapping[str, str] | None = None,
        interventions: Interventions = (),
        **settings: Any,
    ) -> Run | S:
        """Answer a question, or a list of messages, through the chat template.

        `tools` and `tool_choice` are in OpenAI's form, and `run.reply` holds the calls. `schema` holds the answer to a
        JSON schema. `prefill` is the start of the answer, or True if the last message is that. `think` turns
        reasoning on or off, where the template has a switch for it. `interventions` come from `ablate`, `patch` and
        `steer`.
        """
        request = build_request(
            self.language,
            prompt,
            system,
            documents,
            template_variables,
            think=think,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            schema=schema,
            prefill=prefill,
            notes=notes,
            left_out=left_out,
            tags=tags,
            interventions=interventions,
        )
        return self._answer(request, settings, stream)

    @overload
    def complete(self, prompt: str | Iterable[int], *, stream: Literal[False] = False, **options: Any) -> Run: ...
    @overload
    def complete(self, prompt: str | Iterable[int], *, stream: Literal[True], **options: Any) -> S: ...
    def complete(
        self,
        prompt: str | Iterable[int],
        *,
        stream: bool = False,
        documents: Sequence[Document] = (),
        schema: Schema | None = None,
        tags: Mapping[str, str] | None = None,
        interventions: Interventions = (),
        **settings: Any,
    ) -> Run | S:
        """Continue a text, or a list of ids, as it is. Control tokens spelled in the text count as control tokens."""
        of_a_chat = {name: settings.pop(name) for name in _OF_A_CHAT if name in settings}  # to be refused by name
        variables = settings.pop("template_variables", None)
        request = self.request(
            prompt,
            raw=True,
            documents=documents,
            schema=schema,
            variables=variables,
            tags=tags,
            interventions=interventions,
            **of_a_chat,
        )
        return self._answer(request, settings, stream)

    def _answer(self, request: Request, settings: Mapping[str, Any], stream: bool) -> Run | S:
        prepared, answer = self.prepare(request, settings), None
        try:
            with interrupts_deferred():
                answer = self.start(prepared)
            return answer if stream else answer.run
        except KeyboardInterrupt:
            if answer is None:
                raise
            raise Interrupted(answer.cancel()) from None

    def _announce(self, notices: Iterable[str]) -> None:
        """Print each notice once. Every record keeps its own."""
        if len(self._announced) > MOST_REMEMBERED:
            self._announced.clear()
        for notice in notices:
            if notice not in self._announced:
                self._announced.add(notice)
                announce(notice)
