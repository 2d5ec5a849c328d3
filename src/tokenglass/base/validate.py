"""Checking what a user asks of the functions that look at a model."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.runs.record import Document, Request
from tokenglass.sampling.settings import checked
from tokenglass.sampling.settings import whole as whole

if TYPE_CHECKING:
    from tokenglass.api.model import Model
    from tokenglass.checkpoints.folder import Language

MOST_LISTED = 1000
PromptLike = str | Sequence[int] | Sequence[Mapping[str, Any]]


def place(name: str, value: Any, count: int) -> int:
    """One of `count` places. As in Python, -1 is the last."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not -count <= int(value) < count:
        remedy = f"Give 0 to {count - 1}, or -1 for the last." if count else "There is none to look at."
        raise InputError(f"There is no {name} {value!r:.80}. {remedy}")
    return int(value) % count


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
