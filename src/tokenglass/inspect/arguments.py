"""Checking the arguments of the functions that look at a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.runs.record import Document, Request
from tokenglass.sampling.settings import checked

if TYPE_CHECKING:
    from tokenglass.api.model import Model
    from tokenglass.checkpoints.folder import Language

MOST_LISTED = 1000
PromptLike = str | Sequence[int] | Sequence[Mapping[str, Any]]


def loaded(model: Any) -> "Model":
    from tokenglass.api.model import Model

    if not isinstance(model, Model):
        raise InputError(f"{model!r:.80} is not a loaded model. Give what tokenglass.load returns.")
    return model


def only(settings: Mapping[str, Any], allowed: Collection[str], where: str) -> dict[str, Any]:
    given = checked(settings)
    if unused := sorted(given.keys() - set(allowed)):
        raise InputError(f"{unused[0]} has no effect on {where}, which takes {', '.join(allowed)}. Leave it out.")
    return given


def request_for(
    language: "Language", prompt: Any, raw: bool, system: str | None, documents: Sequence[Document] = ()
) -> Request:
    """The request that `complete` would make if `raw`, and that `chat` would make otherwise."""
    from tokenglass.api.requests import chat_request, raw_request

    if raw and system is not None:
        raise InputError("A system prompt needs the chat template, and this text is taken raw. Use one or the other.")
    return raw_request(prompt, documents) if raw else chat_request(language, prompt, system, documents)
