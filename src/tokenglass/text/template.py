"""A model's chat template, run in Jinja's sandbox with the same helpers that transformers offers."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from tokenglass.base.errors import InputError
from tokenglass.text.allowance import Allowance
from tokenglass.text.sandbox import Sandbox, allowance

LENGTH_LIMIT = 32 << 20
SECONDS_LIMIT = 10


class TemplateLimitError(InputError):
    """The sandbox stopped a template. Other messages would fare no better."""


class _GenerationBlock(Extension):
    """`{% generation %}` marks text for training; here it passes its content through."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=16)
def _compiled(source: str) -> jinja2.Template:
    environment = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, loopcontrols])
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise
    return environment.bounded_template(source)


def cause_of(error: Exception) -> str:
    return f"{' '.join(str(error).split()).rstrip('.') or type(error).__name__:.1000}"


def generated(source: str, given: Mapping[str, Any], template: Callable[[], jinja2.Template]) -> str:
    """Run a template of the sandbox within its limits. `template` may compile it, which counts towards them."""
    pieces, length = [], 0
    token = allowance.set(Allowance([source, dict(given)], SECONDS_LIMIT))
    try:
        for piece in template().generate(given):
            pieces.append(piece)
            if (length := length + len(piece)) > LENGTH_LIMIT:
                raise SecurityError(f"it writes more than {LENGTH_LIMIT:,} characters")
    finally:
        allowance.reset(token)
    return "".join(pieces)


def render(source: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any], date: str) -> str:
    """Run a chat template. It sees `date` as now, so that the same request always gives the same text."""
    given = {"tools": None, "documents": None, "add_generation_prompt": True, **variables, "messages": messages}
    try:
        given["strftime_now"] = datetime.fromisoformat(date).strftime
        return generated(source, given, lambda: _compiled(source))
    except Exception as error:  # a template can fail in any way that Python can
        kind = TemplateLimitError if isinstance(error, SecurityError) else InputError
        raise kind(f"The chat template failed: {cause_of(error)}. Change the messages, or run the text raw.") from None
