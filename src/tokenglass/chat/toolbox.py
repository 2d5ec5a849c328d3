"""Running the calls that a model makes. Whatever goes wrong goes back to the model, as a result that it can act on."""

import asyncio
import inspect
import json
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pydantic
import pydantic_core

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.chat.functions import TypedFunction, functions_in, typed
from tokenglass.prompt.messages import Message
from tokenglass.prompt.tools import Tool, as_tools, offered
from tokenglass.runs.record import Run, ToolCall
from tokenglass.text.tool_formats import FALLBACK, syntax_of

Approve = Callable[[str, dict[str, Any]], bool]  # is given a tool's name and its arguments
MOST_STEPS, MOST_FAULTS = 1000, 5


@dataclass(frozen=True)
class ToolResult:
    call: ToolCall | None  # None where the model began a call that could not be read
    outcome: str  # ok, malformed, invalid, unknown, raised, declined or repeated
    text: str

    @property
    def message(self) -> Message:
        answered = {"tool_call_id": self.call.id, "name": self.call.name} if self.call else {}
        return {"role": "tool", "content": self.text, **answered}


def _described(function: TypedFunction, strict: bool) -> Tool:
    described = {"name": function.name, "description": inspect.getdoc(function.function) or ""}
    loose = {} if strict else {"strict": False}
    return {"type": "function", "function": {**described, "parameters": function.parameters, **loose}}


def _text_of(function: TypedFunction, keywords: dict[str, Any]) -> str:
    value = function.function(**keywords)
    if inspect.iscoroutine(value):
        with ThreadPoolExecutor(1) as thread:  # this one may have a running loop, as in a notebook
            value = thread.submit(asyncio.run, value).result()
    if isinstance(value, str):
        return value
    return json.dumps(pydantic_core.to_jsonable_python(value, fallback=str), ensure_ascii=False)


class Toolbox:
    """Typed Python functions, offered to a model as tools. A function's docstring tells the model what it does.

    A model may call tools in `max_steps` answers running. Without `strict`, no mask holds its calls to their schemas.
    """

    def __init__(self, functions: Iterable[Callable[..., Any]], *, max_steps: int = 8, strict: bool = True) -> None:
        if not isinstance(functions, Iterable) or isinstance(functions, str):
            raise InputError("A toolbox takes a list of functions. For a file of them, use Toolbox.from_file.")
        self.max_steps = whole("max_steps", max_steps, 1, MOST_STEPS)
        made = [typed(function) for function in functions]
        self.schemas = as_tools([_described(function, strict) for function in made], None)
        self._functions = {function.name: function for function in made}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, max_steps: int = 8, strict: bool = True) -> Self:
        """Runs a Python file, and takes the functions that it defines."""
        return cls(functions_in(Path(path)), max_steps=max_steps, strict=strict)

    def run(self, call: ToolCall, approve: Approve | None = None) -> ToolResult:
        """Run a call. `approve` is asked once the call is known to be valid."""

        def failed(outcome: str, text: str) -> ToolResult:
            return ToolResult(call, outcome, f"Error: {text}".encode(errors="backslashreplace").decode())

        if (function := self._functions.get(call.name)) is None:
            return failed("unknown", f"there is no tool named {call.name}. The tools are {', '.join(self._functions)}.")
        try:
            keywords = function.keywords(call.arguments)
        except pydantic.ValidationError as error:
            faults = error.errors()[:MOST_FAULTS]
            outcome = "malformed" if faults[0]["type"] == "json_invalid" else "invalid"
            told = "; ".join(f"{'.'.join(map(str, f['loc'])) or 'arguments'}: {f['msg']}" for f in faults)
            return failed(outcome, f"{told}. Call {call.name} again with corrected arguments.")
        except Exception as error:  # from a validator of the user's
            return failed("raised", f"{call.name} raised {type(error).__name__}: {error}")
        if approve and not approve(call.name, json.loads(call.arguments)):
            return failed("declined", f"the user did not allow this call to {call.name}. Answer without it.")
        try:
            return ToolResult(call, "ok", _text_of(function, keywords).encode(errors="backslashreplace").decode())
        except (Exception, SystemExit) as error:
            return failed("raised", f"{call.name} raised {type(error).__name__}: {error}")

    def turn(self, approve: Approve | None = None) -> "ToolTurn":
        """The step limit and the guard against repeats, for the answers to one message from the user."""
        return ToolTurn(self, approve)


def _sameness(call: ToolCall) -> tuple[str, str]:
    try:
        return call.name, json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _began_a_call(run: Run) -> bool:
    """Whether the content still holds an opener, which means a call that could not be read."""
    content = run.reply.content if run.reply else run.text
    openers = (FALLBACK.opener, (syntax_of(run.request.template, run.request.grammar) or FALLBACK).opener)
    return run.kind == "exact" and any(opener in content for opener in openers)


class ToolTurn:
    """One turn's tool loop. Pass `tool_choice` with each request, and each run to `answer`, until that is empty."""

    def __init__(self, toolbox: Toolbox, approve: Approve | None) -> None:
        self._toolbox, self._approve = toolbox, approve
        self._steps = 0
        self._results: dict[tuple[str, str], ToolResult] = {}
        self.tool_choice = "auto"

    def answer(self, run: Run) -> tuple[ToolResult, ...]:
        """A result for each call in the run. None at all means that the run is the turn's answer."""
        if self.tool_choice == "none" or not offered(run.request):
            return ()
        results = [self._result(call) for call in (run.reply.tool_calls if run.reply else ())]
        if _began_a_call(run):
            told = "Error: that call could not be read. Write it again as valid JSON, with a name and arguments."
            results.append(ToolResult(None, "malformed", told))
        self._steps += bool(results)
        if repeated := next((result.call for result in results if result.outcome == "repeated"), None):
            self._withdraw(f"The model repeated a call to {repeated.name}")
        elif self._steps == self._toolbox.max_steps:
            self._withdraw(f"The model has reached max_steps ({self._steps}) for calling tools")
        return tuple(results)

    def _result(self, call: ToolCall) -> ToolResult:
        if earlier := self._results.get(key := _sameness(call)):
            return ToolResult(call, "repeated", f"You made this call already, so it was not run again: {earlier.text}")
        self._results[key] = self._toolbox.run(call, self._approve)
        return self._results[key]

    def _withdraw(self, cause: str) -> None:
        self.tool_choice = "none"
        announce(f"{cause}, so the tools are withdrawn for the rest of this turn.")
