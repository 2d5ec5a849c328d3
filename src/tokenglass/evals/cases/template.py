"""A prompt with `{{ column }}` in it, filled in for each case within the sandbox."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta, nodes

from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line, read_text
from tokenglass.base.validate import invalid
from tokenglass.evals.cases.rows import field_name
from tokenglass.runs.record import hash_of_text
from tokenglass.text.sandbox import Sandbox
from tokenglass.text.template import cause_of, generated


class _Missing(jinja2.StrictUndefined):
    """`{% if hint %}` may ask about a column that a case lacks. Any other use is an error."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


class PromptTemplate:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise invalid("prompt", path, "the path of a template")
        self.name, self._source = os.fspath(path), read_text(Path(path))
        self.hash, environment = hash_of_text(self._source), Sandbox(undefined=_Missing, trim_blocks=True)
        try:
            tree = environment.parse(self._source)
            wanted = meta.find_undeclared_variables(tree)
            self._compiled = environment.bounded_template(self._source)
        except (jinja2.TemplateError, RecursionError, SyntaxError, MemoryError) as error:
            cause = f"This is not a valid template: {cause_of(error)}. A column is written as {{{{ my_column }}}}."
            raise bad_line(path, getattr(error, "lineno", None) or 1, cause) from None
        uses = reversed([node for node in tree.find_all(nodes.Name) if node.name in wanted])
        self._lines = {node.name: node.lineno for node in uses}  # where each variable first comes
        self.columns = frozenset(map(field_name, wanted))
        if not self.columns:
            raise InputError(f"{self.name} uses no column, so every case would be alike. Add one, as {{{{ prompt }}}}.")

    def line_of(self, column: str) -> int:
        return min(line for name, line in self._lines.items() if field_name(name) == column)

    def filled(self, columns: Mapping[str, Any]) -> str:
        given = {name: columns[field_name(name)] for name in self._lines if field_name(name) in columns}
        try:
            return generated(self._source, given, lambda: self._compiled)
        except Exception as error:  # a template can fail in any way that Python can
            for name in (name for name in self._lines.keys() - given.keys() if repr(name) in str(error)):
                has = f"The case has {', '.join(columns):.200}"
                cause = f"{name} is missing or empty, and line {self._lines[name]} of {self.name} needs it. {has}."
                raise InputError(cause) from None
            raise InputError(f"{self.name} failed: {cause_of(error)}. Mend the template or the case.") from None
