"""The grammar of a schema, byte by byte, with jsonschema as the oracle."""

import json
import random
import re
from decimal import Decimal

import jsonschema
import pytest
from llguidance import LLTokenizer

import tokenglass as tg
from tokenglass.prompt.replies import reply_of
from tokenglass.sampling import matcher, schemas
from tokenglass.sampling.grammar import Rules
from tokenglass.sampling.json_schema.enforcement import RequestedSchema
from tokenglass.text.reply import Expected, ReplyReader
from tokenglass.text.tool_formats.gemma import GEMMA
from tokenglass.text.tool_formats.lfm import LFM
from tokenglass.text.tool_formats.qwen_xml import QWEN_XML
from tokenglass.text.tool_formats.syntax import CallableTool

BYTES = LLTokenizer("byte")
KEYS = ["a", "ab", "b", "ü", "x/y", 'q"', "😀"]
TEXTS = ["", "a", "ab", "abc", "b1", "München", "a/b", "\\", '"', "\n", "😀", "\x7f", "12", "ü"]
NUMBERS = [0, 1, -1, 2, 3, 7, 10, 12, 100, -40, 2**60 + 1, 0.5, -0.25, 1.5, 2.75, 1e-05, 0.05, -10.5, 99.99]
PATTERNS = ["^a", "b$", "^[a-cü]{1,3}$", "^(a|ab)c?$|^[0-9]+$", "[^a-z]", "^.$", "(^|/)b", r'^["\\\n]', "^M.nchen$"]


class Held:
    def __init__(self, schema, strict=True):
        text, (part,) = schemas.written(Rules(schema, strict=strict, version=2))
        self.start, self.notices = matcher.build(BYTES, text, 2), part.notices
        assert not self.start.is_error(), self.start.get_error()

    def allows(self, text):
        state, data = self.start.deep_copy(), list(text.encode())
        taken = state.try_consume_tokens(data)
        assert not state.is_error(), state.get_error()
        return taken == len(data) and state.is_accepting()

    def write(self, rng, liking=b'"]},\\ab1.e'):
        """Write random bytes of those allowed. There has to be one until the text is whole."""
        state, data = self.start.deep_copy(), bytearray()
        while not (state.is_accepting() and (state.is_stopped() or rng.random() < 0.3)):
            if len(data) > 600:
                return None
            allowed = [byte for byte, on in enumerate(state.compute_logit_bias()[:256]) if on]
            if not allowed and state.is_accepting():
                break
            assert allowed, (data, state.get_error())
            liked = [byte for byte in allowed if byte in liking]
            data.append(rng.choice(liked if liked and rng.random() < 0.7 else allowed))
            state.consume_token(data[-1])
        return data.decode()


def spelled(value, rng):
    """JSON with its keys in any order, any escapes, and any spacing and form of number."""

    def character(c):
        units = c.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join("\\u" + rng.choice([unit, unit.upper()]) for unit in units)
        return rng.choice(
            [escaped, json.dumps(c, ensure_ascii=False)[1:-1], "\\/" if c == "/" else json.dumps(c)[1:-1]]
        )

    comma = rng.choice([",", ", ", " ,\n  "])
    if isinstance(value, dict):
        members = [f"{spelled(key, rng)}{rng.choice([':', ': '])}{spelled(v, rng)}" for key, v in value.items()]
        return "{" + comma.join(rng.sample(members, len(members))) + rng.choice(["}", "\n}"])
    if isinstance(value, list):
        return "[" + comma.join(spelled(item, rng) for item in value) + "]"
    if isinstance(value, float):
        return rng.choice([repr(value), f"{Decimal(repr(value)):.40f}", f"{Decimal(repr(value)):E}"])
    return '"' + "".join(map(character, value)) + '"' if isinstance(value, str) else json.dumps(value)


def any_value(rng, depth=2):
    match rng.randrange(6 if depth else 3):
        case 0:
            return rng.choice([None, True, False])
        case 1 | 2 as kind:
            return rng.choice(TEXTS if kind == 1 else NUMBERS)
        case 3:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: any_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}


def any_schema(rng, depth=3):
    def inner():
        return any_schema(rng, depth - 1)

    def some(kind, **keywords):
        given = {keyword: make() for keyword, make in keywords.items() if rng.random() < 0.4}
        return given | ({"type": kind} if rng.random() < 0.9 else {})

    def count():
        return rng.randrange(4)

    match rng.randrange(11 if depth else 5):
        case 0:
            return rng.choice([True, {"type": ["null", "boolean"]}, {"const": any_value(rng)}])
        case 1:
            return {"enum": [any_value(rng, 1) for _ in range(4)]} | some(["string", "number"], maxLength=count)
        case 2:
            return some("string", minLength=count, maxLength=lambda: count() + 1, pattern=lambda: rng.choice(PATTERNS))
        case 3 | 4:
            ends = dict.fromkeys(rng.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], 2))
            bounds = {end: lambda: rng.choice([n for n in NUMBERS if n < 2**53]) for end in ends}
            return some(rng.choice(["integer", "number"]), **bounds)
        case 5:
            return some("array", items=inner, prefixItems=lambda: [inner(), inner()], minItems=count, maxItems=count)
        case 6:
            return {rng.choice(["anyOf", "anyOf", "allOf", "oneOf"]): [inner(), inner()]}
        case 7 if depth < 3:
            return {"$ref": "#/$defs/tree"} | some("object", required=lambda: ["a"])
    return {"properties": {key: inner() for key in rng.sample(KEYS, 3)}} | some(
        "object",
        required=lambda: rng.sample(KEYS, 2),
        additionalProperties=lambda: rng.random() < 0.5 and inner(),
        patternProperties=lambda: {pattern: inner() for pattern in rng.sample(PATTERNS, 2)},
        **rng.choice(
            [{}, {}, {"minProperties": count, "maxProperties": count}, {"propertyNames": lambda: {"maxLength": 1}}]
        ),
    )


def near(schema, rng):
    """A value that has a fair chance of being valid."""
    if not isinstance(schema, dict) or rng.random() < 0.05:
        return any_value(rng)
    for keyword in ("anyOf", "allOf", "oneOf"):
        if keyword in schema:
            return near(rng.choice(schema[keyword]), rng)
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if "properties" in schema:
        keys = [*(key for key in schema["properties"] if rng.random() < 0.6), *schema.get("required", ())]
        return {key: near(schema["properties"].get(key), rng) for key in keys + rng.sample(KEYS, rng.randrange(2))}
    if schema.get("type") == "array":
        items = [*schema.get("prefixItems", ()), *[schema.get("items")] * 3]
        return [near(item, rng) for item in items[: rng.randrange(4)]]
    return rng.choice(
        {"string": TEXTS, "integer": NUMBERS, "number": NUMBERS}.get(str(schema.get("type")), [any_value(rng)])
    )


TREE = {"type": "object", "properties": {"a": {"$ref": "#/$defs/tree"}, "b": {"type": "integer"}}}


def try_schema(seed):
    """Return how many values were valid, and how many texts were written."""
    rng = random.Random(seed)
    schema = {"allOf": [any_schema(rng)], "$defs": {"tree": TREE}}
    held, oracle = Held(schema, strict=False), jsonschema.Draft202012Validator(schema)
    values = [near(schema, rng) for _ in range(25)]
    for value in values:
        text, valid = spelled(value, rng), oracle.is_valid(value)
        if valid or not held.notices:
            assert held.allows(text) == valid, (seed, schema, text)
    texts = [] if held.notices else [text for _ in range(4) if (text := held.write(rng))]
    for text in texts:
        assert oracle.is_valid(json.loads(text)), (seed, schema, text)
    return sum(map(oracle.is_valid, values)), len(texts)


def test_what_is_let_through_is_valid_and_what_is_valid_is_let_through_however_spelled():
    valid, written = map(sum, zip(*map(try_schema, range(120)), strict=True))
    assert valid > 800
    assert written > 300


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(^a$|^b+$)$",
        r"a|^b|c$",
        r"^$",
        r"^(?:a{2}|[\]\-b]){1,2}?$",
        r"(?i)^[^ü]B",
        r"^(?P<n>\x61\u00fc)*\.?\S$",
        r"^[a-]\d{,2}{",
        r"(a|$)(b|$)",
        r"^(?s:.)\n?[^\s\d]",
    ],
)
def test_a_pattern_means_what_it_does_to_python(pattern):
    rng, held = random.Random(0), Held({"type": "string", "pattern": pattern})
    for _ in range(150):
        text = "".join(rng.choices("aaabbBcüÜ]-.1{ \n", k=rng.randrange(4))).rstrip("\n")
        assert held.allows(spelled(text, rng)) == bool(re.search(pattern, text)), text


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^\p{Lu}[[:lower:]]\ud83d\ude00$"}, ["Üa😀"], ["üa😀", "Üü😀"]),
        ({"format": "date"}, ["2031-02-28", "2031-12-31"], ["2031-02-30", "2031-04-31", "2031-13-01"]),
        ({"format": "date-time"}, ["2031-02-04T23:59:00.5+01:00"], ["2031-02-04T24:00:00Z", "2031-02-04"]),
        ({"format": "duration"}, ["P1Y2DT3M", "PT5S", "P2W"], ["P", "PT", "P1S"]),
        ({"format": "email", "maxLength": 254}, ["a.b+c@example.org"], ["a..b@example.org", "a"]),
        ({"format": "ipv4"}, ["192.0.2.255"], ["192.0.2.256", "192.0.2"]),
        ({"format": "ipv6"}, ["::", "::1", "2001:db8::", "1:2:3:4:5:6:7:8", "1::7:8"], ["1::2::3", "1:2:3"]),
        ({"format": "uri", "maxLength": 2083}, ["https://example.org/a?b=%20#c", "urn:a"], ["a b:c", "/a"]),
        ({"type": "integer", "multipleOf": 5, "maximum": 2**63}, [-5, 0, 105], [7, 2.5]),
        ({"multipleOf": 0.25, "minimum": 0}, [0, 3], [-1]),
        ({"minimum": 2**60 + 1, "type": "integer"}, [2**60 + 1], [2**60]),
        ({"minimum": -3.4028235e38, "maximum": 3.4028235e38}, [1.5, 3.4e38, -1e-30], [3.5e38, -1e39]),
        ({"minimum": 0, "exclusiveMinimum": True}, [1e-05], [0]),
        ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [{"$ref": "#n"}], "nullable": True, "x": {"$anchor": "n", "type": "integer"}}, [1, None], ["a"]),
        ({"items": [{"type": "null"}, {"$ref": "#/items/0"}], "additionalItems": False}, [[None] * 2], [[None, 1]]),
        ({"anyOf": [{"not": {}}, {"type": "null"}]}, [None], [1]),
        ({"properties": {"a": {"required": ["a"], "type": "object", "$ref": "#"}}}, [{}], [{"a": {}}]),
    ],
)
def test_formats_numbers_and_dialects(schema, valid, invalid):
    held, rng = Held(schema), random.Random(0)
    assert [value for value in valid + invalid if held.allows(spelled(value, rng))] == valid


def test_a_key_cannot_come_twice_and_a_bound_holds_once_the_number_is_read():
    held = Held({"properties": {"a": {"exclusiveMaximum": 1}}})
    assert held.allows('{"a": 0.999, "b": 1}')
    assert not any(map(held.allows, ['{"a": 0, "\\u0061": 0}', '{"a": 0.99999999999999999999}', '"\\ud800"']))


@pytest.mark.parametrize("bound", [{}, {"minimum": 0}, {"exclusiveMinimum": 7}])
def test_digits_come_to_an_end(bound):
    whole, number = (Held({"type": kind} | bound) for kind in ("integer", "number"))
    assert all(held.allows(str(2**256)) and not held.allows("9" * 81) for held in (whole, number))
    assert number.allows("9." + "9" * 80)
    assert not number.allows("9." + "9" * 81)
    assert Held({"type": "integer", "minimum": 10**90}).allows("9" * 100)


def test_an_object_with_more_required_keys_than_bits():
    value = {f"k{n}": n for n in range(70)}
    schema, backwards = {"required": [*value]}, json.dumps(dict(reversed(value.items())))
    strict, loose = Held(schema), Held(schema, strict=False)
    assert "all but the first 57 must come in the order of required" in strict.notices[0]
    assert strict.allows(json.dumps({"k57": 0, "k9": 0, "z": 0} | value))
    assert not any(strict.allows(json.dumps({k: 0 for k in value if k != gone})) for gone in ("k0", "k60", "k69"))
    assert "checked afterwards: required at # has more than 64 keys" in loose.notices[0]
    assert loose.allows(backwards)


def test_an_object_may_have_thousands_of_keys():
    assert Held({"additionalProperties": {"type": "integer"}}).allows(json.dumps({f"k{n}": n for n in range(3000)}))


def test_unions_that_multiply_are_refused_or_left_unmasked(monkeypatch):
    monkeypatch.setattr("tokenglass.sampling.json_schema.enforcement.WORK", 10_000)
    schema = {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]}
    with pytest.raises(tg.InputError, match="unions combine in too many ways"):
        Held(schema)
    assert "is not enforced, only checked afterwards" in Held(schema, strict=False).notices[0]


class HeldCall(Held):
    """The same for a call to a tool, which is then read back as JSON."""

    def __init__(self, schema, syntax):
        rules = Rules(None, (CallableTool("f", schema, False),), syntax, required=True, many=False, version=3)
        text, (part,) = schemas.written(rules)
        self.start, self.notices = matcher.build(BYTES, text, 3), part.notices
        assert not self.start.is_error(), self.start.get_error()
        wanted = RequestedSchema(schema, False)
        self._expected = Expected(syntax, takes=lambda _, key, value: wanted.takes(key, value))

    def read(self, text):
        reader = ReplyReader(self._expected)
        reply = reply_of([*reader.push(text), *reader.finish()])
        assert (reply.content, len(reply.tool_calls)) == ("", 1), text
        return json.loads(reply.tool_calls[0].arguments)


@pytest.mark.parametrize("syntax", [QWEN_XML, GEMMA, LFM], ids=["qwen", "gemma", "lfm"])
def test_in_each_notation_a_valid_call_is_let_through_and_one_that_is_let_through_reads_as_valid(syntax):
    valid = written = 0
    for seed in range(40):
        rng = random.Random(seed)
        properties = {key: any_schema(rng, 2) for key in rng.sample(KEYS, 2)}
        schema = {"type": "object", "properties": properties, "required": [*properties][:1], "$defs": {"tree": TREE}}
        schema["additionalProperties"] = False
        held, oracle = HeldCall(schema, syntax), jsonschema.Draft202012Validator(schema)
        for value in filter(oracle.is_valid, (near(schema, rng) for _ in range(25))):
            if "\x7f" not in json.dumps(value, ensure_ascii=False):  # Python writes it with an escape that JSON lacks
                assert held.allows(text := syntax.write([("f", value)])), (seed, schema, text)
                assert held.read(text) == value or syntax is QWEN_XML  # there "12" and 12 may both be valid
                assert oracle.is_valid(held.read(text)), (seed, schema, text)
                valid += 1
        for text in () if held.notices else filter(None, (held.write(rng, b"\"'<|>/]})\n") for _ in range(6))):
            assert oracle.is_valid(held.read(text)), (seed, schema, text)
            written += 1
    assert valid > 80 and written > 60, (valid, written)
