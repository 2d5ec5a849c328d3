"""A schema's shapes as Lark rules.

An object's keys may come in any order. Listing the orders would explode, so its rules take a parameter of 64 bits, with
one bit for each key that has been written. That keeps a key from coming twice, and the brace from closing too soon.
"""

import json
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import takewhile

from tokenglass.sampling.json_schema.shapes import AllOf, ArrayShape, ObjectShape, Shape, Shapes
from tokenglass.text.tool_formats.notation import Notation

Written = tuple[AllOf, Notation]  # what a value must be, and how it is written at its level
BITS = 64
NEVER = "not(true)"
SHARED = ("gap: GAP?", 'comma: "," gap', 'colon: gap ":" gap')  # a grammar may have 65,000 symbols, and each ? is one


@dataclass(frozen=True)
class _Member:
    rule: str  # the key, the colon and the value
    condition: str = "true"
    change: str = "_"  # to the parameter
    counts: bool = True  # towards minProperties and maxProperties


def _all(*conditions: str) -> str:
    return reduce(lambda a, b: f"and({a}, {b})", [c for c in conditions if c != "true"] or ["true"])


def _options(options: list[tuple[str, str]]) -> str:
    if len(options) == 1:  # llguidance would inline such a rule, and lose what it does with the parameter
        options = [*options, ('"}"', NEVER)]
    return "\n  | ".join(f"{expression} %if {condition}" for expression, condition in options)


def _within(notation: Notation) -> Notation:
    return notation.inner or notation


def _literal(text: str) -> str:
    return json.dumps(text) if text else ""


class SchemaRules:
    """`lines` define the rule `name`. There are none if the schema allows no value."""

    def __init__(self, name: str, shapes: Shapes, notation: Notation) -> None:
        self.lines: list[str] = []
        self._name, self._shapes = name, shapes
        self._names: dict[object, str] = {}
        self._live: set[Written] = set()  # the shapes that some value has. A rule for another would be a dead end
        found = self._explore(notation)
        if self._has_value(shapes.root, notation):
            for plain, shape in found.items():
                if plain in self._live:
                    forms = self._forms(self._rule_of(plain), shape, plain[1])
                    self.lines.append(f"{self._rule_of(plain)}: {' | '.join(forms)}")
            self.lines.append(f"{name}: {self._value(shapes.root, notation)}")

    def _alternatives(self, all_of: AllOf, notation: Notation) -> list[Written]:
        return [(plain, notation) for plain in self._shapes.alternatives(all_of)]

    def _explore(self, outermost: Notation) -> dict[Written, Shape]:
        found: dict[Written, Shape] = {}
        users: dict[Written, set[Written]] = defaultdict(set)
        waiting = self._alternatives(self._shapes.root, outermost)
        while waiting:
            if (plain := waiting.pop()) not in found:
                found[plain] = shape = self._shapes.shape(*plain)
                for all_of in self._inner(shape):
                    self._shapes.spend(len(alternatives := self._alternatives(all_of, _within(plain[1]))))
                    waiting += alternatives
                    for inner in alternatives:
                        users[inner].add(plain)
        unsure = OrderedDict.fromkeys(reversed(found))
        while unsure:  # a shape has a value if it can be built from shapes that have one
            plain, _ = unsure.popitem(last=False)
            s, within = found[plain], _within(plain[1])
            if plain not in self._live and (
                s.scalars or self._array(s.array, within) or self._object(s.object, within)
            ):
                self._live.add(plain)
                unsure.update(dict.fromkeys(users[plain]))
        return found

    def _inner(self, shape: Shape) -> Iterator[AllOf]:
        if array := shape.array:
            yield from (*array.first, array.rest)
        if members := shape.object:
            yield from (value for _, value in (*members.required, *members.optional, *members.others))

    def _has_value(self, all_of: AllOf, notation: Notation) -> bool:
        self._shapes.spend(1)
        return not self._live.isdisjoint(self._alternatives(all_of, notation))

    def _array(self, array: ArrayShape | None, within: Notation) -> ArrayShape | None:
        """Return the shape less the items that can have no value, or None if no array is left."""
        if array is None:
            return None
        has_value = partial(self._has_value, notation=within)
        first, most = list(takewhile(has_value, array.first[: array.most])), array.most
        if len(first) < len(array.first) or not has_value(array.rest):
            most = len(first)
        return replace(array, first=first, most=most) if most is None or array.least <= most else None

    def _object(self, shape: ObjectShape | None, within: Notation) -> ObjectShape | None:
        """Return the shape less the keys that can have no value, or None if no object is left."""
        has_value = partial(self._has_value, notation=within)
        if shape is None or not all(has_value(value) for _, value in shape.required):
            return None
        optional, others = ([m for m in members if has_value(m[1])] for members in (shape.optional, shape.others))
        return replace(shape, optional=optional, others=others) if others or len(optional) >= shape.least else None

    def _rule_of(self, plain: Written) -> str:
        return self._names.setdefault(plain, f"{self._name}_{len(self._names)}")

    def _defined(self, expression: str, terminal: bool = False) -> str:
        if expression not in self._names:
            name = f"{self._name}_{len(self._names)}"
            self._names[expression] = name.upper() if terminal else name
            self.lines.append(f"{self._names[expression]}: {expression}")
        return self._names[expression]

    def _value(self, all_of: AllOf, notation: Notation) -> str:
        rules = [self._rule_of(plain) for plain in self._alternatives(all_of, notation) if plain in self._live]
        return self._defined(" | ".join(rules)) if rules[1:] else rules[0]

    def _forms(self, name: str, shape: Shape, notation: Notation) -> Iterator[str]:
        within, opener, after = _within(notation), _literal(notation.opener), _literal(notation.after)
        yield from (self._defined(scalar, not scalar.startswith("%json")) for scalar in shape.scalars)
        if array := self._array(shape.array, within):
            yield f'"[" gap {self._items(array, within)} "]" {after}'
        if members := self._object(shape.object, within):
            if not (members.required or members.least):
                yield f"{opener} gap {_literal(notation.closer)} {after}"
            if (members.required or members.most != 0) and (members.required or members.optional or members.others):
                self._members(name, members, notation)
                yield f"{opener} gap {name}_member::0 {after}"

    def _items(self, array: ArrayShape, within: Notation) -> str:
        """The items as nested rules, built from the last: each is an item, then perhaps a comma and the others."""
        first = array.first or ([] if array.most == 0 else [array.rest])
        rest, more = "", None if array.most is None else array.most - len(first)
        if more != 0:
            item = self._defined(f"comma {self._value(array.rest, within)} gap")
            rest = f"{item}{{{max(0, array.least - len(first))},{more or ''}}}"
        for n in reversed(range(len(first))):
            item = self._defined(f"{'comma' if n else ''} {self._value(first[n], within)} gap {rest}")
            rest = f"{item}?" if n >= array.least else item
        return rest

    def _members(self, name: str, shape: ObjectShape, notation: Notation) -> None:
        """Define `member`, which is a member and all that follows it, and `next`, which is what follows."""
        colon, comma, within = "colon" if notation.colon else "", "comma" if notation.comma else "", _within(notation)
        required, optional, others = (
            [f"{self._defined(key, True)} {colon} {self._value(value, within)} gap" for key, value in members]
            for members in (shape.required, shape.optional, shape.others)
        )
        free = BITS - max(shape.least, shape.most or 0).bit_length()
        counter, queued = f"[{free}:{BITS}]", []
        if len(required) > free:
            where = f"{shape.path:.80} has more than {free} required keys"
            if self._shapes.strict:
                width = len(required).bit_length()
                free, place = free - width, f"[{free - width}:{free}]"
                queued = [
                    _Member(r, f"eq({place}, {n})", f"incr({place})", False) for n, r in enumerate(required[free:])
                ]
                self._shapes.remarks[f"{where}, so all but the first {free} must come in the order of required"] = None
            else:
                self._shapes.gap("required", shape.path, f"has more than {free} keys")
                optional, shape = required[free:] + optional, replace(shape, most=None)
            required = required[:free]
        tracked = [*required, *optional][:free]
        others += optional[free - len(required) :]  # these have no bit, so nothing keeps them from coming twice
        if others and shape.least > 1:
            self._shapes.gap("minProperties", shape.path, "could be met by writing one key twice")
        members = [_Member(r, f"bit_clear({n})", f"set_bit({n})", n >= len(required)) for n, r in enumerate(tracked)]
        missing = f"not(is_ones([0:{len(required)}]))" if required else NEVER
        if queued:
            missing = f"or({missing}, lt({place}, {len(queued)}))"
        counted = shape.least or shape.most
        room = "true" if shape.most is None else f"lt({counter}, {shape.most})" if shape.most else NEVER
        unused = f"not(is_ones([0:{len(tracked)}]))" if tracked else NEVER
        complete = _all(f"not({missing})", f"ge({counter}, {shape.least})" if shape.least else "true")
        close = _literal(notation.closer), complete
        options = [
            (
                f"{m.rule} {name}_{'count' if m.counts and counted else 'next'}::{m.change}",
                _all(m.condition, room if m.counts else "true"),
            )
            for m in (*members, *queued)
        ]
        more = f"or({missing}, {_all(room, 'true' if others else unused)})"
        rules = {"next": [close, (f"{comma} {name}_member::_", more)], "member": options}
        if counted:
            rules["count"] = [(f"{name}_next::incr({counter})", "true")]
        if others:
            other = self._defined(" | ".join(others))
            if shape.most is not None or shape.least > 1:
                options.append((f"{other} {name}_{'count' if counted else 'next'}::_", room))
            else:  # as a loop, since the parser's work at the brace grows with the depth of recursion
                after = f"incr({counter})" if counted else "_"
                rules["member"] = [(f"{other} ({comma} {other})* {name}_after::{after}", "true")]
                rules["after"] = [close]
                if options:
                    rules["declared"] = options
                    rules["member"].append((f"{name}_declared::_", "true"))
                    rules["after"].append((f"{comma} {name}_declared::_", f"or({missing}, {unused})"))
        self.lines += [f"{name}_{rule}::_: {_options(options)}" for rule, options in rules.items()]
