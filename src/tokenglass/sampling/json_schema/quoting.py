"""Terminals for a string or a key, in each way that a notation may write it."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from tokenglass.sampling.json_schema import characters
from tokenglass.sampling.json_schema.characters import Ranges
from tokenglass.text.tool_formats.notation import ESCAPES, Quoting

Quotings = Sequence[Quoting]
Spell = Callable[[Ranges], str]  # gives a regex for one of these characters


def _exactly(text: str) -> str:
    return "".join(c if c == '"' else rf"\x{{{ord(c):x}}}" for c in text)


@lru_cache(maxsize=4096)
def _spellings(quoting: Quoting, ranges: Ranges) -> str:
    if quoting.escapes == "json":
        return characters.spellings(ranges)
    escapes = ESCAPES if quoting.escapes else {}
    wanted = [letter for letter, meant in escapes.items() if any(a <= ord(meant) <= b for a, b in ranges)]
    plain = characters.plain_class(ranges, quoting.banned + ("\\" if escapes else ""))
    return characters.either([*filter(None, [plain]), *(f"(?:{_exactly(chr(92) + letter)})" for letter in wanted)])


def terminal(quotings: Quotings, body: Callable[[Spell], str]) -> str:
    """`body` gives the regex for what lies between the quotes."""
    options = []
    for quoting in quotings:
        whole = f"/{_exactly(quoting.opener)}{body(partial(_spellings, quoting))}{_exactly(quoting.closer)}/"
        options.append(f"({whole} & ~/{quoting.never}/)" if quoting.never else whole)
    return f"({' | '.join(options)})" if options[1:] else options[0]


def can_write(quotings: Quotings, text: str) -> bool:
    return any(set(quoting.banned).isdisjoint(text) for quoting in quotings)
