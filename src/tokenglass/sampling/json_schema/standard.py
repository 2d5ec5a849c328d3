"""A schema of any draft, or in OpenAPI's dialect, rewritten in draft 2020-12 with nothing but valid constraints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
COUNTS = tuple(end + what for what in ("Length", "Items", "Properties", "Contains") for end in ("min", "max"))
BY_NAME = ("properties", "patternProperties", "dependentSchemas")
IN_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
ALONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
UNEVALUATED = ("unevaluatedItems", "unevaluatedProperties")
# Keywords that restrict nothing by themselves.
INERT = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "discriminator", "id"}
INERT |= {"$schema", "$id", "$anchor", "$comment", "$defs", "definitions", "contentEncoding", "contentMediaType"}
_ALSO_INERT = {"example", "contentSchema", "additionalItems", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}


@dataclass(frozen=True)
class Gap:
    """A keyword that the mask does not enforce."""

    keyword: str
    path: str
    cause: str = "is not supported"

    def __str__(self) -> str:
        return f"{self.keyword:.80} at {self.path:.300} {self.cause:.300}"


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**1024


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _list_of(valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(valid, value))


def _dict_of(valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(valid, value.values()))


_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(BY_NAME, _dict_of(_is_schema)),
    **dict.fromkeys(IN_LISTS, _list_of(_is_schema)),
    **dict.fromkeys((*ALONE, *UNEVALUATED), _is_schema),
    **dict.fromkeys((*BOUNDS, *BOUNDS.values()), _is_number),
    **dict.fromkeys(COUNTS, lambda value: _is_number(value) and value >= 0 and value == int(value)),
    **dict.fromkeys(("pattern", "format", "$ref"), _is_text),
    **dict.fromkeys(("uniqueItems", "nullable"), lambda value: isinstance(value, bool)),
    "type": _list_of(TYPES.__contains__),
    "enum": _list_of(lambda _: True),
    "const": lambda _: True,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "required": _list_of(_is_text),
    "dependentRequired": _dict_of(_list_of(_is_text)),
}


def _modern(given: Schema) -> Schema:
    """Respell the keywords of older drafts."""
    schema = dict(given)
    if _is_text(schema.get("type")):
        schema["type"] = [schema["type"]]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    for bound, exclusive in BOUNDS.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("dependencies"), dict):
        both = schema.pop("dependencies").items()
        schema["dependentRequired"] = {key: value for key, value in both if isinstance(value, list)}
        schema["dependentSchemas"] = {key: value for key, value in both if not isinstance(value, list)}
    return schema


def _below(path: str, key: str | int) -> str:
    return f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}"


def _base_of(value: Any, outer: tuple[Any, str], path: str) -> tuple[Any, str]:
    """The schema that `#` means here, and its path."""
    has_id = isinstance(value, dict) and _is_text(value.get("$id")) and value["$id"][:1] not in ("#", "")
    return (value, path) if has_id else outer


class StandardSchema:
    """The rewritten `schema`. Each `$ref` in it is `#/$defs/N`, and each subschema's `$comment` is its given path.

    A reference is followed without recursion, so a chain of them may have any length.
    """

    def __init__(self, given: Schema) -> None:
        self.gaps: list[Gap] = []  # what is left out, being invalid
        self.unknown: list[str] = []  # words that are no keywords, with their paths
        self._made: dict[str, Schema] = {}
        self._targets, self._numbers = [(given, "#", (given, "#"))], {"#": "0"}
        self._anchors: dict[tuple[str, str], tuple[Any, str]] = {}
        self._find_anchors(given, "#", (given, "#"))
        self.definitions = {str(n): self._convert(*target) for n, target in enumerate(self._targets)}  # it grows
        self.schema = {"$ref": "#/$defs/0", "$defs": self.definitions}

    def _find_anchors(self, value: Any, path: str, base: tuple[Any, str]) -> None:
        base = _base_of(value, base, path)
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(inner, dict | list):
                self._find_anchors(inner, _below(path, key), base)
            elif key in ("$anchor", "$id") and _is_text(inner):
                self._anchors[base[1], inner.removeprefix("#")] = value, path

    def _resolve(self, reference: str, base: tuple[Any, str]) -> str | None:
        name, *keys = unquote(reference[1:]).split("/")
        target, path = self._anchors.get((base[1], name), (None, "")) if name else base
        for key in (key.replace("~1", "/").replace("~0", "~") for key in keys):
            if isinstance(target, list):
                target = target[int(key)] if key.isdecimal() and len(key) < 9 and int(key) < len(target) else None
            else:
                target = target.get(key) if isinstance(target, dict) else None
            base = _base_of(target, base, path := _below(path, key))
        if not _is_schema(target):
            return None
        if path not in self._numbers:
            self._numbers[path] = str(len(self._targets))
            self._targets.append((target, path, base))
        return f"#/$defs/{self._numbers[path]}"

    def _convert(self, given: Any, path: str, base: tuple[Any, str]) -> Any:
        if isinstance(given, bool):
            return given
        if path in self._made:
            return self._made[path]
        schema: Schema = {"$comment": path}
        base = _base_of(given, base, path)
        for key, value in _modern(given).items():
            here = _below(path, key)
            if key in ("$dynamicRef", "$recursiveRef"):
                self.gaps.append(Gap(key, path))
            elif key == "discriminator" and isinstance(value, dict):
                schema[key] = value.get("propertyName")
            elif key not in _VALID:
                if key not in INERT and key not in _ALSO_INERT and not key.startswith("x-"):
                    self.unknown.append(f"{key!r:.40} at {path:.80}")
            elif not _VALID[key](value):
                self.gaps.append(Gap(key, path, f"is not valid ({given.get(key, value)!r:.100})"))
            elif key in BY_NAME:
                schema[key] = {name: self._convert(inner, _below(here, name), base) for name, inner in value.items()}
            elif key in IN_LISTS:
                schema[key] = [self._convert(inner, _below(here, n), base) for n, inner in enumerate(value)]
            elif key in ALONE or key in UNEVALUATED:
                schema[key] = self._convert(value, here, base)
            elif key != "$ref":
                schema[key] = int(value) if key in COUNTS else value
            elif not value.startswith("#"):
                self.gaps.append(
                    Gap(key, path, f"points outside the schema, to {value!r:.100}, and nothing is fetched")
                )
            elif resolved := self._resolve(value, base):
                schema[key] = resolved
            else:
                self.gaps.append(Gap(key, path, f"leads nowhere ({value:.100})"))
        if schema.pop("nullable", False):
            schema = {"$comment": path, "anyOf": [{"type": ["null"]}, schema]}
        self._made[path] = schema
        return schema
