"""A request that is ready for the engine, with the grammar that holds its answer and the reader that takes it apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenglass.prompt.assembly import Assembled
from tokenglass.prompt.messages import called_name
from tokenglass.prompt.tools import name_of, offered
from tokenglass.runs.record import Prompt, Request, hash_of_text
from tokenglass.sampling.grammar import Rules
from tokenglass.sampling.mask import Grammar, Mask, compile_rules
from tokenglass.sampling.settings import Settings
from tokenglass.text.reply import Expected, ReplyReader
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.text.tool_formats import FALLBACK
from tokenglass.text.tool_formats.syntax import END_THINK, THINK, CallableTool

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

    def mask(self, written: Sequence[int] = ()) -> Mask | None:
        return Mask(self.grammar, self.settings, written) if self.grammar else None

    def reader(self, choice: int = 0) -> ReplyReader:
        """Return a reader for the reply. Call ids follow from the prompt, seed and choice, so they repeat."""
        return ReplyReader(self.expected, f"{hash_of_text(self.prompt.text)} {self.settings.seed} {choice}")


def grammar_for(request: Request, assembled: Assembled, tokenizer: Tokenizer, width: int) -> Grammar | None:
    """Compile the request's grammar for logits of this `width`, or return None if it has none."""
    named, expected = called_name(request.tool_choice), assembled.expected
    functions = []
    for tool in offered(request):
        if named in (None, name_of(tool)):
            parameters, held = tool["function"].get("parameters"), tool["function"].get("strict") is not False
            schema = (NO_ARGUMENTS if parameters is None else parameters) | {"type": "object"}
            functions.append(CallableTool(name_of(tool), schema if held else None))
    required, many = bool(named) or request.tool_choice == "required", request.parallel_tool_calls and not named
    if request.schema is None and not required and all(many and f.schema is None for f in functions):
        return None
    has_thought = assembled.prompt.text.rstrip().endswith(END_THINK)
    thinks = THINK in expected.opening or ("think>" in (request.template or "") and not has_thought)
    rules = Rules(request.schema, tuple(functions), expected.syntax or FALLBACK, required, many, thinks)
    return compile_rules(rules, expected.opening, tokenizer, width)
