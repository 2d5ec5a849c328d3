"""A model's chat template, run in Jinja's sandbox with the same helpers that transformers offers."""

import json
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenglass.base.errors import InputError

LENGTH_LIMIT = 32 << 20
SECONDS_LIMIT = 10
_deadline = ContextVar[float]("deadline")


class TemplateLimitError(InputError):
    """The sandbox stopped a template. Other messages would fare no better."""


class _GenerationBlock(Extension):
    """`{% generation %}` marks text for training; here it passes its content through."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Allow loop counters at once: the full check would be a third of a rendering."""
        return (type(obj) is LoopContext and type(value) in (bool, int) and not attr.startswith("_")) or (
            super().is_safe_attribute(obj, attr, value)
        )

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Refuse an operation that could fill the memory."""
        if operator == "+" and type(left) is type(right) is str and len(left) + len(right) <= LENGTH_LIMIT:
            return left + right
        sizes = [len(x) if isinstance(x, str | list | tuple) else None for x in (left, right)]
        if operator == "**":
            size = 0 if abs(right) <= 64 and abs(left) < 2**64 else LENGTH_LIMIT + 1
        elif operator == "+":
            size = sum(filter(None, sizes))
        else:
            size = (sizes[0] or 0) * right if sizes[1] is None else sizes[1] * left
        if size > LENGTH_LIMIT:
            raise SecurityError("it builds an absurdly large value")
        return super().call_binop(context, operator, left, right)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@jinja2.pass_context  # or Jinja would call it once, when compiling
def _on_time(context: Context, value: Any) -> Any:
    if time.monotonic() > _deadline.get():
        raise SecurityError(f"it ran for more than {SECONDS_LIMIT} seconds")
    return value


def _watch_the_clock(tree: nodes.Template) -> None:
    """Check the time before every statement. The sandbox bounds each loop, but not their nesting."""

    def checked(value: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(value, "on_time", [], [], None, None, lineno=1)

    check = nodes.ExprStmt(checked(nodes.Const(None)), lineno=1)
    for node in [tree, *tree.find_all(nodes.Stmt)]:
        for statements in filter(None, (getattr(node, "body", None), getattr(node, "else_", None))):
            statements[:] = [step for statement in statements for step in (check, statement)]
        if isinstance(node, nodes.For):
            node.body = node.body or [check]
            node.test = checked(node.test) if isinstance(node.test, nodes.Expr) else None


@lru_cache(maxsize=16)
def _compiled(source: str) -> jinja2.Template:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, loopcontrols])
    environment.filters |= {"tojson": _to_json, "on_time": _on_time}
    environment.globals["raise_exception"] = _raise
    _watch_the_clock(tree := environment.parse(source))
    return environment.from_string(tree.set_environment(environment))  # type: ignore[arg-type]


def render(source: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any], date: str) -> str:
    """Run a template. It sees `date` as now, so that the same request always gives the same text."""
    given = {"tools": None, "documents": None, "add_generation_prompt": True, **variables}
    pieces, length = [], 0
    try:
        template = _compiled(source)
        _deadline.set(time.monotonic() + SECONDS_LIMIT)
        for piece in template.generate(given, messages=messages, strftime_now=datetime.fromisoformat(date).strftime):
            pieces.append(piece)
            if (length := length + len(piece)) > LENGTH_LIMIT:
                raise SecurityError(f"it writes more than {LENGTH_LIMIT:,} characters")
    except Exception as error:  # a template can fail in any way that Python can
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        kind = TemplateLimitError if isinstance(error, SecurityError) else InputError
        raise kind(f"The chat template failed: {cause}. Change the messages, or run the text raw.") from None
    return "".join(pieces)
