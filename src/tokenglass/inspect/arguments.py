"""Checking the arguments of the functions that look at a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.sampling.settings import checked

MOST_LISTED = 1000
PromptLike = str | Sequence[int] | Sequence[Mapping[str, Any]]


def only(settings: Mapping[str, Any], allowed: Collection[str], where: str) -> dict[str, Any]:
    given = checked(settings)
    if unused := sorted(given.keys() - set(allowed)):
        raise InputError(f"{unused[0]} has no effect on {where}, which takes {', '.join(allowed)}. Leave it out.")
    return given
