"""A request that is ready for the engine, with the grammar that holds its answer and the reader that takes it apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.kernels.sites import SiteEdit
from tokenglass.prompt.assembly import Assembled
from tokenglass.prompt.messages import called_name
from tokenglass.prompt.tools import Tool, name_of, offered
from tokenglass.runs.record import Prompt, Reply, Request, hash_of_text
from tokenglass.sampling.grammar import Rules
from tokenglass.sampling.mask import Grammar, Mask, compile_rules
from tokenglass.sampling.settings import Settings
from tokenglass.text.reply import Expected, ReplyReader
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.text.tool_formats import FALLBACK
from tokenglass.text.tool_formats.syntax import THINK_TAGS, CallableTool

if TYPE_CHECKING:
    from tokenglass.sampling.json_schema.enforcement import RequestedSchema


def _requested(schema: dict[str, Any]) -> "RequestedSchema":
    from tokenglass.sampling.json_schema.enforcement import RequestedSchema  # slow, and most requests have no schema

    return RequestedSchema(schema, False)


NO_ARGUMENTS = {"properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class PreparedRequest:
    request: Request
    prompt: Prompt
    settings: Settings
    setting_sources: dict[str, str]
    notices: tuple[str, ...]
    expected: Expected = field(default_factory=lambda: Expected(raw=True))
    grammar: Grammar | None = None
    given: dict[str, Any] = field(default_factory=dict)  # for an endpoint: the settings to send
    streamed: bool = True  # for an endpoint: whether to ask for a stream
    edits: tuple[SiteEdit, ...] = ()  # the request's interventions, fitted to this prompt

    def mask(self, written: Sequence[int] = ()) -> Mask | None:
        return Mask(self.grammar, self.settings, written) if self.grammar else None

    @property
    def _schemas(self) -> dict[str, "RequestedSchema"]:
        return {name_of(tool): _requested(_arguments_schema(tool)) for tool in offered(self.request)}

    def reader(self, choice: int = 0) -> ReplyReader:
        """Return a reader for the reply. Call ids follow from the prompt, seed and choice, so they repeat."""
        most = 0 if self.request.grammar == 1 else math.inf if self.request.parallel_tool_calls else 1
        schemas = self._schemas

        def takes(tool: str, key: str, value: Any) -> bool:
            return tool not in schemas or schemas[tool].takes(key, value)

        expected = replace(self.expected, calls_in_reasoning=most, takes=takes)
        return ReplyReader(expected, f"{hash_of_text(self.prompt.text)} {self.settings.seed} {choice}")

    def findings(self, text: str, reply: Reply | None) -> Iterator[str]:
        """Check a finished answer for what the mask may have let through, and yield a notice for each fault."""
        request, opening, syntax = self.request, self.expected.opening, self.expected.syntax
        schemas, calls, closer = self._schemas, reply.tool_calls if reply else (), self.expected.reasoning.closer
        if syntax and reply and syntax.opener in (reply.reasoning or "") and closer not in opening + text:
            yield "The reasoning never closed, and what opens like a call in it is not taken as one."
        try:
            for call in calls:
                if call.name not in schemas:
                    yield f"The model called {call.name!r:.80}, which is not one of the tools."
                elif fault := schemas[call.name].fault(call.arguments):
                    yield f"The call to {call.name} breaks its schema: {fault}."
            if request.schema is not None and not (request.strict or calls):
                reader = ReplyReader(replace(self.expected, opening=""))  # with the prefill, which is part of the value
                value = "".join(delta.content for delta in (*reader.push(opening + text), *reader.finish()))
                if fault := _requested(request.schema).fault(value):
                    yield f"The answer breaks the schema: {fault}."
        except InputError as error:
            yield f"The answer could not be checked against its schema. {error}"


def likely_branches(prompt: Prompt) -> set[int]:
    """Return the positions where a later prompt may leave this one: around the question, and after the last message.

    What a template writes to open an answer, such as <think>, it often leaves out once that answer is history.
    """
    question = [part.tokens for part in prompt.parts if part.source == "user"]
    opening = [part.tokens[0] for part in prompt.parts if part.source == "template"][-1:]
    return {*opening, *((question[0][0], question[-1][1]) if question else ())}


def _arguments_schema(tool: Tool) -> dict[str, Any]:
    parameters = tool["function"].get("parameters")
    return (NO_ARGUMENTS if parameters is None else parameters) | {"type": "object"}


def grammar_for(request: Request, assembled: Assembled, tokenizer: Tokenizer, width: int) -> Grammar | None:
    """Compile the request's grammar for logits of this `width`, or return None if it has none."""
    named, expected = called_name(request.tool_choice), assembled.expected
    functions = []
    for tool in offered(request):
        if named in (None, name_of(tool)):
            strict, schema = tool["function"].get("strict"), _arguments_schema(tool)
            schema.pop("nullable", None)  # arguments are an object
            functions.append(CallableTool(name_of(tool), None if strict is False else schema, strict is True))
    required, many = bool(named) or request.tool_choice == "required", request.parallel_tool_calls and not named
    if request.schema is None and not required and all(many and f.schema is None for f in functions):
        return None
    syntax, reasoning = expected.syntax or FALLBACK, expected.reasoning
    has_thought = not reasoning.answer and assembled.prompt.text.rstrip().endswith(reasoning.closer)
    can_think = reasoning != THINK_TAGS or "think>" in (request.template or "")
    thinks = reasoning.opener in expected.opening or (can_think and not has_thought)
    rules = Rules(
        request.schema, tuple(functions), syntax, required, many, thinks, request.strict, request.grammar, reasoning
    )
    return compile_rules(rules, expected.opening, tokenizer, width)
