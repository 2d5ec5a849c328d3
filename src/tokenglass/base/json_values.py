"""Walking over values of JSON's types."""

from collections.abc import Callable, Iterator
from typing import Any


def strings(value: Any, *, keys: bool = False) -> Iterator[str]:
    """Yield each string, in no order. It does not recurse, since JSON can nest deeper than a function may."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict):
            waiting += [*value, *value.values()] if keys else value.values()
        elif isinstance(value, list | tuple):
            waiting += value


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy with each string changed, keys included."""
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
