"""Tags: labels by which an application's runs can be found again."""

from collections.abc import Mapping
from typing import Any

from tokenglass.base.validate import SURROGATE, invalid

MOST_TAGS, LONGEST_KEY, LONGEST_VALUE = 64, 128, 1024
EXPECTED = f"up to {MOST_TAGS} texts of at most {LONGEST_VALUE:,} characters, each under a key of 1 to {LONGEST_KEY}"


def is_tag(key: Any, value: Any) -> bool:
    if not (isinstance(key, str) and isinstance(value, str)):
        return False
    return 0 < len(key) <= LONGEST_KEY and len(value) <= LONGEST_VALUE and not SURROGATE.search(key + value)


def as_tags(given: Mapping[str, str] | None) -> dict[str, str] | None:
    """Return a checked copy, or None if there are none."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or len(given) > MOST_TAGS or not all(is_tag(*tag) for tag in given.items()):
        raise invalid("tags", given, EXPECTED)
    return dict(given) or None
