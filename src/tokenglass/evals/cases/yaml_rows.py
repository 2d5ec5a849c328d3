"""Cases in YAML. Nodes are read and never constructed, so no tag runs code and `no` stays a word."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.evals.cases.rows import Bare, Row, field_name, lines_of, unique_keys

MOST_VALUES = 100_000  # in one case, with its aliases written out
STANDARD = "tag:yaml.org,2002:"


class _Stream:
    """Feeds PyYAML a line at a time, whatever size it asks for."""

    def __init__(self, path: Path) -> None:
        self._lines = lines_of(path)

    def read(self, _: int = -1, /) -> str:
        return next(self._lines, "")


def _value(node: yaml.Node, values: Iterator[int]) -> Any:
    if next(values) > MOST_VALUES:
        raise InputError(f"The case holds more than the limit of {MOST_VALUES:,} values. Use fewer aliases.")
    kind = node.tag.removeprefix(STANDARD)
    if not kind.isalpha() or kind == "binary":
        raise InputError(f"The tag {node.tag:.80} is not read. Write the value out, in quotes if it is text.")
    if isinstance(node, yaml.ScalarNode):
        return None if kind == "null" else node.value if node.style else Bare(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, values) for item in node.value]
    merged: dict[str, Any] = {}
    own = []
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise InputError("A key is a list or a mapping. Put quotes round text that begins with { or [.")
        if key.tag != f"{STANDARD}merge":
            own.append((key.value, _value(item, values)))
            continue
        for base in item.value if isinstance(item, yaml.SequenceNode) else [item]:
            if not isinstance(base, yaml.MappingNode):
                raise InputError("<< merges a mapping into another. Give it an alias of one.")
            merged = _value(base, values) | merged
    return merged | unique_keys(own)


def _nodes(loader: Any) -> Iterator[yaml.Node]:
    """Yield a node for each case. A document is a list, read lazily; a list under `cases`; or one case."""
    loader.get_event()
    while loader.check_event(yaml.DocumentStartEvent):
        loader.get_event()
        if loader.check_event(yaml.SequenceStartEvent):
            loader.get_event()
            while not loader.check_event(yaml.SequenceEndEvent):
                yield loader.compose_node(None, None)
            loader.get_event()
        else:
            node = loader.compose_node(None, None)
            key, inner = node.value[0] if isinstance(node, yaml.MappingNode) and len(node.value) == 1 else (node, None)
            wrapped = isinstance(inner, yaml.SequenceNode) and field_name(key.value) == "cases"
            yield from inner.value if inner and wrapped else [node]
        loader.get_event()
        loader.anchors = {}


def yaml_rows(path: Path) -> Iterator[Row]:
    line = 1
    try:
        for node in _nodes(yaml.SafeLoader(_Stream(path))):
            line = node.start_mark.line + 1
            try:
                row = _value(node, count())
            except InputError as error:
                raise bad_line(path, line, error) from None
            if row is not None:
                yield line, row
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        remedy = "Indent with spaces, and put quotes round text that holds a colon or #."
        raise bad_line(path, line, f"This is not valid YAML ({error.problem}). {remedy}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} holds a control character below line {line}. Write it as an escape.") from None
    except RecursionError:
        raise bad_line(path, line, "A case nests too deeply, or holds itself. Flatten it.") from None
