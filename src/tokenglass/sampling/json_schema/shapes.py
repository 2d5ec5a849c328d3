"""What a schema allows, as plain shapes: its references followed, its `allOf` merged and its unions listed."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from typing import Any

from tokenglass.base.json_values import map_leaves
from tokenglass.sampling import matcher
from tokenglass.sampling.json_schema import numbers, strings
from tokenglass.sampling.json_schema.quoting import Quotings, can_write
from tokenglass.sampling.json_schema.standard import BOUNDS, IN_LISTS, TYPES, Gap, Schema, StandardSchema
from tokenglass.text.tool_formats.notation import JSON, PYTHON_WORDS, Notation

AllOf = tuple[int, ...]  # subschemas that all apply to one value, by number. With none, any value is allowed
CONTAINER, MEMBER = 100, 40  # the work that llguidance will have with an array or object, and with each part of it
MOST_COUNTED = 10**9  # no answer is that long, so a larger maximum is none
_NO_CONSTRAINT = {"$comment", "$ref", "discriminator", *IN_LISTS} - {"prefixItems"}
_UNENFORCED = {"array": ("uniqueItems", "contains"), "object": ("dependentRequired", "dependentSchemas")}
_KINDS = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}


class TooLargeError(Exception):
    """A schema takes more work than it was given."""


@dataclass(frozen=True)
class ArrayShape:
    first: list[AllOf]
    rest: AllOf
    least: int
    most: int | None


@dataclass(frozen=True)
class ObjectShape:
    required: list[tuple[str, AllOf]]  # each a terminal for the key, and what its value must be
    optional: list[tuple[str, AllOf]]
    others: list[tuple[str, AllOf]]  # each for many keys
    least: int  # of keys that are not required
    most: int | None
    path: str


@dataclass(frozen=True)
class Shape:
    scalars: list[str]  # Lark terminals, or a %json rule
    array: ArrayShape | None
    object: ObjectShape | None


@dataclass
class _Node:
    schema: Schema
    path: str
    parts: list[Any] = field(default_factory=list)  # schemas that apply too
    unions: list[list[Any]] = field(default_factory=list)  # of each list, one applies
    values: dict[str, Any] | None = None  # the scalars of its enum, by their JSON


def _whole_as_int(value: Any) -> Any:
    return map_leaves(value, float, lambda n: int(numbers.decimal(n)) if n.is_integer() else n)


def _exactly(value: Any) -> Schema:
    if isinstance(value, list):
        return {"type": ["array"], "prefixItems": [*map(_exactly, value)], "items": False, "minItems": len(value)}
    if isinstance(value, dict):
        properties = {key: _exactly(inner) for key, inner in value.items()}
        return {"type": ["object"], "properties": properties, "required": [*value], "additionalProperties": False}
    return {"const": value}


class Shapes:
    """Works out the shapes of one schema. What it cannot express it allows, and lists in `gaps`.

    With `strict`, it allows less than the schema does where that saves a gap, and says so in `remarks`.
    """

    def __init__(self, standard: StandardSchema, strict: bool, budget: int) -> None:
        self.gaps, self.remarks = dict.fromkeys(standard.gaps), dict[str, None]()
        self.patterns: dict[str, None] = {}  # the paths of those that are enforced
        self.strict, self._budget, self._definitions = strict, budget, standard.definitions
        self._nodes: list[_Node] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # by a schema's id; it is kept so that the id stays its own
        self.alternatives, self._tag, self._kinds = cache(self._expand), cache(self._find_tag), cache(self._kinds_of)
        self._pattern, self._fault = cache(self._translate), cache(self._probe)
        self.root = self._all_of([standard.definitions["0"]])

    def spend(self, work: int) -> None:
        self._budget -= work
        if self._budget < 0:
            raise TooLargeError

    def gap(self, keyword: str, path: str, cause: str = Gap.cause) -> None:
        self.gaps[Gap(keyword, path, cause)] = None

    def _number(self, given: Any) -> int:
        if id(given) not in self._numbers:
            self._numbers[id(given)] = len(self._nodes), given
            self._nodes.append(self._read(given if isinstance(given, dict) else {} if given else {"anyOf": []}))
        return self._numbers[id(given)][0]

    def _all_of(self, schemas: Iterable[Any]) -> AllOf:
        return tuple(sorted({self._number(schema) for schema in schemas if schema is not True}))

    def _read(self, schema: Schema) -> _Node:
        node = _Node({k: v for k, v in schema.items() if k not in _NO_CONSTRAINT}, schema.get("$comment", "#"))
        node.parts += schema.get("allOf", ())
        if "$ref" in schema:
            node.parts.append(self._definitions[schema["$ref"].rpartition("/")[2]])
        node.unions += [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
        if "oneOf" in schema:
            node.parts.append({"$comment": node.path, "one": schema})
        if "const" in schema and "enum" in schema:
            node.parts.append({"enum": schema["enum"]})
        if (values := [schema["const"]] if "const" in schema else schema.get("enum")) is not None:
            scalars = [_whole_as_int(value) for value in values if not isinstance(value, list | dict)]
            if len(scalars) < len(values):
                node.unions.append([{"enum": scalars}, *(_exactly(v) for v in values if isinstance(v, list | dict))])
            else:
                node.values = {json.dumps(value): value for value in scalars}
        if (negated := schema.get("not", False)) is True or (negated and set(negated) == {"$comment"}):
            node.unions.append([])
        elif negated:
            self.gap("not", node.path)
        if "if" in schema and ("then" in schema or "else" in schema):
            self.gap("if", node.path)
        return node

    def _expand(self, all_of: AllOf, tagged: bool = True) -> list[AllOf]:
        """List the ways to choose from every union. In each, only the subschemas' own keywords still count."""
        found: dict[AllOf, None] = {}
        # Each choice has the subschemas to visit, with those that led there; those visited; and the unions still open.
        choices: list[tuple[list[tuple[int, AllOf]], set[int], list[tuple[list[Any], AllOf]]]]
        choices = [([(number, ()) for number in all_of], set(), [])]
        while choices:
            waiting, seen, unions = choices.pop()
            while waiting and waiting[-1][0] not in waiting[-1][1]:
                number, before = waiting.pop()
                self.spend(1 + len(before) // 64)
                if number not in seen:
                    seen.add(number)
                    node, before = self._nodes[number], (*before, number)
                    tag = self._tag(number) if tagged and "one" in node.schema else ()
                    waiting += [(part, before) for part in (*self._all_of(node.parts), *tag)]
                    unions += [(union, before) for union in node.unions]
            if waiting:  # a subschema that leads back to itself allows nothing by that way
                continue
            if unions:
                branches, before = unions.pop()
                self.spend(len(branches) * (1 + (len(seen) + len(unions)) // 8))
                choices += [([(self._number(branch), before)], set(seen), list(unions)) for branch in branches[::-1]]
            else:
                found[tuple(sorted(n for n in seen if self._nodes[n].schema.keys() - {"one"}))] = None
        return list(found)

    def _each(self, plain: AllOf, keyword: str) -> list[Any]:
        return [schema[keyword] for number in plain if keyword in (schema := self._nodes[number].schema)]

    def _having(self, plain: AllOf, keyword: str) -> Iterator[_Node]:
        return (node for number in plain if (node := self._nodes[number]).schema.get(keyword))

    def _counts(self, plain: AllOf, what: str) -> tuple[int, int | None]:
        most = min(self._each(plain, f"max{what}"), default=MOST_COUNTED)
        return min(MOST_COUNTED, max(self._each(plain, f"min{what}"), default=0)), most if most < MOST_COUNTED else None

    def _kinds_of(self, plain: AllOf) -> tuple[set[str], dict[str, Any] | None]:
        """The types that are allowed, and the values if they are listed."""
        types, values = set(TYPES), None
        for listed in self._each(plain, "type"):
            types &= {*listed, "integer"} if "number" in listed else {*listed}
        for own in (own for number in plain if (own := self._nodes[number].values) is not None):
            self.spend(len(own) // 8)
            values = {text: value for text, value in own.items() if values is None or text in values}
        if values is not None:
            values = {text: value for text, value in values.items() if _KINDS.get(type(value), "number") in types}
            types &= {_KINDS.get(type(value), "number") for value in values.values()}
        return types, values

    def _required(self, plain: AllOf) -> dict[str, None]:
        return dict.fromkeys(key for keys in self._each(plain, "required") for key in keys)

    def _disjoint(self, one: AllOf, other: AllOf, tag: tuple[str, ...] = (), depth: int = 3) -> bool:
        """Whether it is certain that no value meets both, if an object has to have the key `tag`."""
        for a, b in product(self.alternatives(one, False), self.alternatives(other, False)):
            self.spend(1)
            (types, values), (other_types, other_values) = self._kinds(a), self._kinds(b)
            if values is not None and other_values is not None and values.keys().isdisjoint(other_values):
                continue
            if (shared := types & other_types) and (shared != {"object"} or not depth):
                return False
            keys = (*tag, *self._required(a), *self._required(b))
            apart = (self._disjoint(self._value_of(a, key), self._value_of(b, key), (), depth - 1) for key in keys)
            if shared and not any(apart):
                return False
        return True

    def _find_tag(self, number: int) -> AllOf:
        """Return what else must hold for a `oneOf` to be an `anyOf`: nothing, or that an object has its tag."""
        schema, path = self._nodes[number].schema["one"], self._nodes[number].path
        beside = {keyword: value for keyword, value in schema.items() if keyword != "oneOf"}
        branches = [self._all_of([beside, branch]) for branch in schema["oneOf"]]

        def apart(*tag: str) -> bool:
            return all(self._disjoint(a, b, tag) for a, b in combinations(branches, 2))

        listed = [self._kinds(plain)[1] for branch in branches for plain in self.alternatives(branch, False)]
        values = [text for some in listed for text in some or ()]  # a long list of constants needs no pairs tried
        if (None not in listed and len(set(values)) == len(values)) or apart():
            return ()
        if isinstance(declared := schema.get("discriminator"), str) and apart(declared):
            return self._all_of([{"required": [declared]}])
        plains = (plain for branch in branches[:2] for plain in self.alternatives(branch, False))
        for key in dict.fromkeys(key for plain in plains for keys in self._each(plain, "properties") for key in keys):
            if self.strict and apart(key):
                self.remarks[f"{key!r:.40} at {path:.80} must be written, to tell the branches of oneOf apart"] = None
                return self._all_of([{"required": [key]}])
        self.gap("oneOf", path, "has branches that may overlap")
        return ()

    def _probe(self, expression: str) -> str | None:
        self.spend(200 + len(expression) // 16)
        return matcher.fault_in(expression)

    def _possible(self, terminal: str) -> bool:
        return self._fault(terminal) != matcher.NOTHING

    def _translate(self, pattern: str, keyword: str, path: str, quotings: Quotings) -> str | None:
        """Return the terminal for a pattern, or None if it cannot be used."""
        self.spend(10 * min(len(pattern), strings.LONGEST))
        try:
            terminal, exact = strings.matching(pattern, quotings)
        except strings.PatternError as error:
            self.gap(keyword, path, f"is refused ({error})")
            return None
        if (fault := self._fault(terminal)) not in (None, matcher.NOTHING):
            self.gap(keyword, path, f"is refused ({fault})")
            return None
        if not exact:
            self.gap(keyword, path, "has a lookaround or a word boundary")
        if keyword != "format":
            self.patterns[f"{keyword} at {path:.80}"] = None
        return terminal if exact or keyword == "pattern" else None

    def _string(self, plain: AllOf, quotings: Quotings) -> str | None:
        (least, most), (types, values) = self._counts(plain, "Length"), self._kinds(plain)
        if "string" not in types or (most is not None and least > most):
            return None
        if values is None:
            own = strings.of_length(quotings, least, most)
        elif texts := [
            v for v in values.values() if type(v) is str and least <= len(v) and (most is None or len(v) <= most)
        ]:
            self.spend(2 * sum(map(len, texts)))
            own = strings.one_of(texts, quotings)
        else:
            return None
        wanted = [(n.schema["pattern"], "pattern", n.path) for n in self._having(plain, "pattern")]
        formats = strings.FORMATS if self.strict else strings.LENIENT_FORMATS
        for node in self._having(plain, "format"):
            if (name := node.schema["format"]) in formats:
                wanted.append((f"^({formats[name]})$", "format", node.path))
            else:
                self.remarks[f"the format {name!r:.40} at {node.path:.80} is not known, and has no effect"] = None
        if not (patterns := [terminal for pattern in wanted if (terminal := self._pattern(*pattern, quotings))]):
            return own
        whole = " & ".join(patterns if own == strings.of_length(quotings) else [own, *patterns])
        if (fault := self._fault(whole)) not in (None, matcher.NOTHING):
            self.gap(*wanted[0][1:], f"is refused ({fault})")
            return own
        return None if fault else whole

    def _range(self, plain: AllOf, whole: bool) -> tuple[numbers.Bound, numbers.Bound]:
        low, high = (
            [numbers.inclusive(b, inwards, key != names[0], whole) for key in names for b in self._each(plain, key)]
            for inwards, names in zip((1, -1), BOUNDS.items(), strict=True)
        )
        return max(low, default=None), min(high, default=None)

    def _numerals(self, plain: AllOf) -> Iterator[str]:
        (types, values), steps = self._kinds(plain), self._each(plain, "multipleOf")
        low, high = self._range(plain, whole := "number" not in types)
        if types.isdisjoint(("integer", "number")) or (low is not None and high is not None and low > high):
            return
        if values is not None:
            for value in (value for value in values.values() if type(value) in (int, float)):
                exact = numbers.decimal(value)
                within = (low is None or low <= exact) and (high is None or exact <= high)
                if within and not any(Fraction(exact) % Fraction(repr(step)) for step in steps):
                    yield numbers.exactly(exact)
            return
        if steps:
            rule, path = numbers.multiples(steps, low, high, whole), next(self._having(plain, "multipleOf")).path
            if (fault := self._fault(rule)) in (None, matcher.NOTHING):
                yield from [] if fault else [rule]
                return
            self.gap("multipleOf", path, f"is refused ({fault})")
        yield numbers.in_range(low, high, whole)

    def _array(self, plain: AllOf) -> ArrayShape:
        lists = [
            (self._nodes[n].schema.get("prefixItems", []), self._nodes[n].schema.get("items", True)) for n in plain
        ]
        length = max((len(first) for first, _ in lists), default=0)
        self.spend(CONTAINER + length * (MEMBER + len(lists)))
        items = [self._all_of(first[n] if n < len(first) else rest for first, rest in lists) for n in range(length + 1)]
        return ArrayShape(items[:-1], items[-1], *self._counts(plain, "Items"))

    def _key_patterns(self, node: _Node, keys: Quotings) -> list[tuple[str | None, Any]]:
        given = node.schema.get("patternProperties", {}).items()
        return [(self._pattern(pattern, "patternProperties", node.path, keys), schema) for pattern, schema in given]

    def _value_of(
        self, plain: AllOf, key: str | None, keys: Quotings = JSON.keys, matched: tuple[str, ...] = ()
    ) -> AllOf:
        """What applies to the value of a key; for None, of an undeclared key that has `matched` these patterns."""
        schemas, spelled = [], strings.one_of([key or ""], keys)
        for node in (self._nodes[number] for number in plain):
            declared, patterns = node.schema.get("properties", {}), self._key_patterns(node, keys)
            self.spend(1 + len(patterns))
            own = [declared[key]] if key in declared else []
            for terminal, schema in patterns:
                if terminal is None:  # it might match, so additionalProperties is not known to apply
                    own.append(True)
                elif terminal in matched if key is None else self._possible(f"{spelled} & {terminal}"):
                    own.append(schema)
            schemas += own or [node.schema.get("additionalProperties", True)]
        return self._all_of(schemas)

    def _object(self, plain: AllOf, quotings: Quotings) -> ObjectShape | None:
        required, path = self._required(plain), self._nodes[plain[0]].path if plain else "#"
        declared = [*(required | {key: None for keys in self._each(plain, "properties") for key in keys})]
        self.spend(CONTAINER + MEMBER * len(declared) + sum(map(len, declared)))
        named = self.alternatives(self._all_of(self._each(plain, "propertyNames")))
        if not (names := " | ".join(f"({terminal})" for one in named if (terminal := self._string(one, quotings)))):
            names = strings.one_of([], quotings)
        any_name = names == f"({strings.of_length(quotings)})"
        keys = {key: strings.one_of([key], quotings) for key in declared if can_write(quotings, key)}
        keys = {
            key: terminal for key, terminal in keys.items() if any_name or self._possible(f"({names}) & {terminal}")
        }
        least, most = self._counts(plain, "Properties")
        if required.keys() - keys.keys() or (most is not None and most < max(least, len(required))):
            return None
        # Undeclared keys fall into regions, by the patterns that they match.
        rest = f"({names})" + (f" & ~{strings.one_of(declared, quotings)}" if declared else "")
        regions: list[tuple[str, tuple[str, ...]]] = [(rest, ())] if any_name or self._possible(rest) else []
        patterns = (p for number in plain for p, _ in self._key_patterns(self._nodes[number], quotings) if p)
        for pattern in dict.fromkeys(patterns):
            halves = (((f"{t} & {pattern}", (*met, pattern)), (f"{t} & ~{pattern}", met)) for t, met in regions)
            regions = [region for pair in halves for region in pair if self._possible(region[0])]
        members = [(terminal, self._value_of(plain, key, quotings)) for key, terminal in keys.items()]
        others = [(terminal, self._value_of(plain, None, quotings, met)) for terminal, met in regions]
        count = len(required)
        least, most = max(0, least - count), None if most is None else most - count
        return ObjectShape(members[:count], members[count:], others, least, most, path)

    def shape(self, plain: AllOf, notation: Notation) -> Shape:
        """Return the shape of one of the `alternatives`."""
        types, values = self._kinds(plain)
        for kind in (kind for kind in _UNENFORCED if kind in types):
            leftover = "unevaluatedItems" if kind == "array" else "unevaluatedProperties"
            for node, keyword in product((self._nodes[n] for n in plain), (*_UNENFORCED[kind], leftover)):
                if _restricts(keyword, node.schema):
                    self.gap(keyword, node.path)
        words = {"null": "null", "true": "boolean", "false": "boolean"}
        allowed = [word for word, kind in words.items() if kind in types and (values is None or word in values)]
        allowed += [word for word, meant in PYTHON_WORDS.items() if notation.python_words and meant in allowed]
        scalars = [f'"{word}"' for word in allowed]
        if numerals := " | ".join(self._numerals(plain)):
            scalars.append(numerals)
        if notation.after:  # within the terminal, or a string that goes on through it would hide a number's end
            scalars = [f"{one if one[0] == '%' else f'({one})'} {json.dumps(notation.after)}" for one in scalars]
        if string := self._string(plain, notation.strings):
            scalars.append(string)
        self.spend(10 + len(plain) + sum(map(len, scalars)) // 64)
        array = self._array(plain) if "array" in types else None
        return Shape(scalars, array, self._object(plain, notation.keys) if "object" in types else None)


def _restricts(keyword: str, schema: Schema) -> bool:
    if keyword.startswith("unevaluated"):
        return schema.get(keyword, True) is not True
    if keyword == "uniqueItems":
        return bool(schema.get(keyword)) and schema.get("maxItems", math.inf) > 1
    return bool(schema.get(keyword, {}) != {})
