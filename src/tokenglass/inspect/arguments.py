"""Checking the arguments of the functions that look at a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.sampling.settings import checked

if TYPE_CHECKING:
    from tokenglass.api.model import Model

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
