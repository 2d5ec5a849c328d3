"""From the arguments of `chat` and `complete` to a request."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from numbers import Integral
from typing import Any

from tokenglass.checkpoints.folder import Language
from tokenglass.context.messages import as_messages, json_copy
from tokenglass.errors import InputError
from tokenglass.runs.record import Document, Request
from tokenglass.text.tokenizer import require_unicode

Messages = str | Sequence[Mapping[str, Any]]


def _documents(documents: Sequence[Document]) -> tuple[Document, ...]:
    if not isinstance(documents, list | tuple) or not all(isinstance(d, Document) for d in documents):
        raise InputError("documents must be a list of tokenglass.Document(name, text).")
    for number, d in enumerate(documents, 1):
        if not (isinstance(d.name, str) and isinstance(d.text, str) and isinstance(d.origin, str | None)):
            raise InputError(f"The name, text and origin of document {number} must be strings. Convert them with str.")
        require_unicode(d.name + (d.origin or ""))
    return tuple(documents)


def chat_request(
    language: Language,
    prompt: Messages,
    system: str | None = None,
    documents: Sequence[Document] = (),
    variables: Mapping[str, Any] | None = None,
) -> Request:
    if not isinstance(variables, Mapping | None):
        raise InputError("template_variables must be a dict from names to values.")
    tells_time = "strftime_now" in (language.template or "")
    return Request(
        messages=as_messages(prompt, system),
        documents=_documents(documents),
        template=language.template,
        variables=json_copy({**language.special_tokens, **(variables or {})}, "template_variables"),
        date=datetime.now().isoformat(timespec="seconds") if tells_time else None,
    )


def raw_request(prompt: str | Iterable[int], documents: Sequence[Document] = ()) -> Request:
    if isinstance(prompt, str):
        return Request(text=prompt, documents=_documents(documents))
    ids = list(prompt) if isinstance(prompt, Iterable) and not isinstance(prompt, bytes) else None
    if ids is None or not all(isinstance(token, Integral) and not isinstance(token, bool) for token in ids):
        raise InputError("A raw prompt is a string or a list of token ids. For messages, use chat.")
    return Request(ids=tuple(int(token) for token in ids), documents=_documents(documents))
