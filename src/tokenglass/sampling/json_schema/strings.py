"""Patterns and formats as regular expressions over the text of a JSON string, escapes included.

A pattern speaks of characters, and the mask sees their spelling. So each character or class in a pattern is replaced by
all its spellings: `ü+` becomes `(?:ü|\\u00[fF][cC])+`.
"""

import re
from dataclasses import dataclass, field

import regex

from tokenglass.sampling.json_schema import characters
from tokenglass.sampling.json_schema.characters import EVERY, Ranges, complement, either, merged
from tokenglass.sampling.json_schema.quoting import Quotings, Spell, terminal

LONGEST, LONGEST_SPELLED, DEEPEST = 20_000, 1 << 20, 40

_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_LOCAL_TIME, _OFFSET = rf"{_CLOCK}:([0-5]\d|60)(\.\d+)?", f"([Zz]|[+-]{_CLOCK})"
_TIME = _LOCAL_TIME + _OFFSET
_HOURS = r"T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)"
_LABEL, _WORD = r"[A-Za-z\d]([A-Za-z\d-]{0,61}[A-Za-z\d])?", r"[\w!#$%&'*+/=?^`{|}~-]+"
_BYTE, _HEX = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)", r"[\da-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"
_SHORTENED = (rf"({_GROUP}:){{{n}}}(:|(:{_GROUP}){{1,{7 - n}}})" for n in range(1, 7))
_IN_URI = rf"([\w.~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})*"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P(\d+W|{_HOURS}|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_HOURS})?)",
    "email": rf"{_WORD}(\.{_WORD})*@{_LABEL}(\.{_LABEL})*",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"({_BYTE}\.){{3}}{_BYTE}",
    "ipv6": "|".join([f"({_GROUP}:){{7}}({_GROUP}|:)", *_SHORTENED, f":(:|(:{_GROUP}){{1,7}})"]),
    "uri": rf"[A-Za-z][A-Za-z\d+.-]*:(//\[[\da-fA-F:.]+\])?{_IN_URI}(#{_IN_URI})?",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uuid4": f"{_HEX}{{8}}-{_HEX}{{4}}-4{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}",
}
# The standard asks for an offset. zod's time refuses one, and pydantic takes both.
LENIENT_FORMATS = FORMATS | {"time": f"{_TIME}?", "date-time": f"{_DATE}[Tt]{_TIME}?"}

_ESCAPE = r"""\\(?:[pP](?:\{[\w =&-]+\}|\w) | [ux]\{[\da-fA-F]{1,6}\}
    | u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}
    | u[\da-fA-F]{4} | x[\da-fA-F]{2} | U[\da-fA-F]{8} | c[A-Za-z] | .)"""
_MEMBER = rf"\[:[a-z]+:\] | {_ESCAPE} | [^\]\\]"
_FLAGS = re.VERBOSE | re.DOTALL | re.ASCII
_RANGE = re.compile(rf"({_MEMBER}) (?:-({_MEMBER}))?", _FLAGS)
_PIECE = re.compile(
    rf"""(?P<group> \( (?:\? (?: (?P<look><?[=!]) | P?<\w+> | (?P<on>[isu]*) (?:-(?P<off>[is]+))? [:)] ))? )
    | (?P<repeat> [*+?] | \{{\d{{1,9}}(?:,\d{{0,9}})?\}} | \{{,\d{{1,9}}\}} ) \??
    | \[ (?P<negated>\^)? (?P<members>(?:{_MEMBER})*+) \] | {_ESCAPE} | .""",
    _FLAGS,
)
_CLASSES: dict[str, Ranges] = {  # as ECMA-262 has them
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": merged(
        [(9, 13), (0x2000, 0x200A), *((ord(c), ord(c)) for c in " \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]
    ),
}
_CONTROLS = {"0": 0, "a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}

# For each pair of (is tied to the start, is tied to the end): a regex, and whether that can match nothing.
Fragment = dict[tuple[bool, bool], tuple[str, bool]]
_EMPTY: Fragment = {(False, False): ("", True)}


class PatternError(ValueError):
    """A pattern is not valid, or has no equal among regular expressions."""


def _member(text: str) -> Ranges:
    """The characters that a character or an escape stands for."""
    letter = text[1:2]
    if text[0] == "[" and letter:
        return tuple((first, min(last, 127)) for first, last in characters.named(f"[{text}]") if first < 128)
    if letter in ("p", "P"):
        return characters.named(text)
    if ranges := _CLASSES.get(letter.lower()):
        return ranges if letter.islower() else complement(ranges)
    if text[2:]:
        high, _, low = text[2:].strip("{}").partition("\\u")
        code = ord(high) % 32 if letter == "c" else int(high, 16)
        code = 0x10000 + (code - 0xD800) * 0x400 + int(low, 16) - 0xDC00 if low else code
    elif letter.isalnum() and letter not in _CONTROLS:
        raise PatternError(f"{text} is not supported")
    else:
        code = _CONTROLS.get(letter, ord(text[-1]))
    return ((code, code),)


def _members(text: str) -> Ranges:
    found: list[tuple[int, int]] = []
    for first, last in dict.fromkeys(_RANGE.findall(text)):
        ends = (*_member(first), *(_member(last) if last else ()))
        if last and len(ends) == 2 and all(a == b for a, b in ends):
            if ends[0] > ends[1]:
                raise PatternError(f"the range {first}-{last} runs backwards")
            found.append((ends[0][0], ends[1][0]))
        else:
            found += [*ends, *(_member("-") if last else ())]
    return merged(found)


def _any_of(options: list[Fragment]) -> Fragment:
    found: Fragment = {}
    for ties in dict.fromkeys(ties for option in options for ties in option):
        texts, empty = zip(*(option[ties] for option in options if ties in option), strict=True)
        found[ties] = either(texts), any(empty)
    return found


def _joined(left: Fragment, right: Fragment) -> Fragment:
    """One after the other. What stands before a ^ or after a $ has to match nothing."""
    return _any_of(
        [
            {(start or later_start, end or later_end): (("" if later_start else a) + ("" if end else b), no_a and no_b)}
            for (start, end), (a, no_a) in left.items()
            for (later_start, later_end), (b, no_b) in right.items()
            if (no_a or not later_start) and (no_b or not end)
        ]
    )


def _repeated(fragment: Fragment, repeat: str) -> Fragment:
    if repeat == "?":
        return _any_of([fragment, _EMPTY])
    if list(fragment) != [(False, False)]:
        raise PatternError("an anchor is repeated")
    (text, empty), repeat = fragment[False, False], repeat.replace("{,", "{0,")
    return {(False, False): (f"(?:{text}){repeat}", empty or bool(re.match(r"\*|\{0+[,}]", repeat)))}


@dataclass
class _Group:
    flags: frozenset[str] = frozenset()
    looks: bool = False
    options: list[Fragment] = field(default_factory=list)
    done: Fragment = field(default_factory=lambda: _EMPTY)  # the latest option, up to `last`
    last: Fragment | None = None  # what a quantifier would repeat

    def add(self, fragment: Fragment | None) -> None:
        self.done, self.last = self.done if self.last is None else _joined(self.done, self.last), fragment

    def end_option(self) -> None:
        self.add(None)
        self.options.append(self.done)
        self.done = _EMPTY


def _atom(piece: re.Match[str], flags: frozenset[str], spell: Spell) -> Fragment:
    if piece[0] in ("^", r"\A", "$", r"\z", r"\Z"):
        return {(start := piece[0] in ("^", r"\A"), not start): ("", True)}
    if piece[0] in ("[", "\\"):
        raise PatternError("unclosed character class" if piece[0] == "[" else "it ends with a backslash")
    if piece[0] == ".":
        ranges = EVERY if "s" in flags else complement(_member("\n"))
    else:
        ranges = _member(piece[0]) if piece["members"] is None else _members(piece["members"])
        ranges = characters.in_either_case(ranges) if "i" in flags else ranges
    return {(False, False): (spell(complement(ranges) if piece["negated"] else ranges), False)}


def _parse(pattern: str, spell: Spell) -> tuple[Fragment, bool]:
    groups, exact, size = [_Group()], True, 0
    for piece in _PIECE.finditer(pattern):
        group = groups[-1]
        if piece["group"]:
            flags = group.flags.union(piece["on"] or "").difference(piece["off"] or "")
            if piece[0].endswith(")"):
                group.flags = flags
            else:
                groups.append(_Group(flags, bool(piece["look"])))
        elif piece["repeat"]:
            if group.last is None:
                raise PatternError(f"the {piece[0]} at character {piece.start() + 1} is not supported there")
            group.last = _repeated(group.last, piece["repeat"])
            group.add(None)
        elif piece[0] == "|":
            group.end_option()
        elif piece[0] == ")":
            if len(groups) == 1:
                raise PatternError("unopened group")
            groups.pop().end_option()
            groups[-1].add(_EMPTY if group.looks else _any_of(group.options))
            exact &= not group.looks
        elif piece[0] in (r"\b", r"\B"):
            exact = False
        else:
            group.add(atom := _atom(piece, group.flags, spell))
            size += sum(len(text) for text, _ in atom.values())
        if len(groups) > DEEPEST or max(size, sum(len(text) for text, _ in groups[-1].done.values())) > LONGEST_SPELLED:
            raise PatternError("it is too large")
    if len(groups) > 1:
        raise PatternError("unclosed group")
    groups[0].end_option()
    return _any_of(groups[0].options), exact


def matching(pattern: str, quotings: Quotings) -> tuple[str, bool]:
    """Return a terminal for the strings in which `pattern` is found, and whether it is exact.

    Lookarounds and word boundaries are passed over, which allows more strings than the pattern does.
    """
    if len(pattern) > LONGEST:
        raise PatternError(f"it is longer than {LONGEST:,} characters")
    exact = True

    def body(spell: Spell) -> str:
        nonlocal exact
        try:
            fragment, exact = _parse(pattern, spell)
        except regex.error as error:
            raise PatternError(str(error)) from None
        rest = f"{spell(EVERY)}*"
        return either(("" if start else rest) + t + ("" if end else rest) for (start, end), (t, _) in fragment.items())

    return terminal(quotings, body), exact


def of_length(quotings: Quotings, least: int = 0, most: int | None = None) -> str:
    return terminal(quotings, lambda spell: f"{spell(EVERY)}{{{least},{'' if most is None else most}}}")


def one_of(texts: list[str], quotings: Quotings) -> str:
    return terminal(quotings, lambda spell: either("".join(spell(((c, c),)) for c in map(ord, t)) for t in texts))
