"""Tokens that mark a chat's structure although the tokenizer does not call them special, as DeepSeek's roles do."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import strings
from tokenglass.runs.record import Request
from tokenglass.text import template
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.text.tool_formats import MARKERS

_MARKUP = re.compile(r"[^\w\s].*\w.*[^\w\s]")  # not a run of spaces or a word, which some tokenizers add too


@lru_cache(maxsize=16)
def _written_by(source: str, added: tuple[str, ...], special: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    texts = [source]  # it may also piece a token together, as in '<|' + role + '|>'
    for roles in (("system", "user"), ("user", "assistant", "user"), ("user", "assistant", "tool")):
        with suppress(InputError):
            messages = [{"role": role, "content": "a"} for role in roles]
            texts.append(template.render(source, messages, dict(special), "2000-01-01") if source else "")
    written = "\n".join(texts)
    return tuple(token for token in added if token in MARKERS or token in written)


def structure_tokens(tokenizer: Tokenizer, source: str | None, special: Mapping[str, str]) -> tuple[str, ...]:
    """Return the added tokens, not special, that the template writes or that mark reasoning, calls and results."""
    if not (added := tuple(filter(_MARKUP.fullmatch, tokenizer.ordinary_added))):
        return ()
    return _written_by(source or "", added, tuple(special.items()))


def narrowed(request: Request) -> Request:
    """Drop a request's structure tokens if it spells none where they would stay text, so it needs no newer format.

    A marker of reasoning, a call or a result stays text only in documents, notes and results: an application writes
    such markers into its own messages on purpose.
    """
    if not request.structure_tokens:
        return request
    foreign = [message["content"] for message in request.messages or () if message["role"] == "tool"]
    for items in (request.documents, request.notes, request.left_out):
        foreign += [text for item in items for text in (item.name, item.text)]
    roles = [token for token in request.structure_tokens if token not in MARKERS]
    own = "\n".join(strings([request.messages, request.tools], keys=True)) if roles else ""
    searched = ((own, roles), ("\n".join(foreign), request.structure_tokens))
    spelled = any(token in text for text, tokens in searched for token in tokens)
    return request if spelled else replace(request, structure_tokens=())
