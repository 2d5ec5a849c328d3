"""Walking over values of JSON's types."""

from collections.abc import Callable, Iterator
from typing import Any


def leaves(value: Any, *, keys: bool = False) -> Iterator[Any]:
    """Yield each scalar, in no order. It does not recurse, since JSON can nest deeper than a function may."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += [*value, *value.values()] if keys else value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        else:
            yield value


def strings(value: Any, *, keys: bool = False) -> Iterator[str]:
    return (leaf for leaf in leaves(value, keys=keys) if isinstance(leaf, str))


def map_leaves(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Return a copy with each scalar of one type changed, keys included."""
    if isinstance(value, dict):
        return {map_leaves(key, kind, change): map_leaves(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_leaves(item, kind, change) for item in value)
    return change(value) if isinstance(value, kind) else value
