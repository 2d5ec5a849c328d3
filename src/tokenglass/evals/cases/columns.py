"""How a file's own columns become a case's fields: by another name, or through a template."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.base.validate import invalid
from tokenglass.base.wording import listed
from tokenglass.evals.cases.rows import field_name
from tokenglass.evals.cases.template import PromptTemplate
from tokenglass.sampling.settings import CHECKS as SETTINGS

# A template that uses one of these takes it for its own text: {{ context }} is a passage, and no number of positions.
SHADOWED = frozenset({"system", "documents", "tools", *SETTINGS})


def column_names(by: str | Sequence[str]) -> tuple[str, ...]:
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise invalid("by", by, "the name of a column, or a list of them")
    return tuple(dict.fromkeys(map(field_name, names)))


@dataclass(frozen=True)
class Columns:
    renamed: Mapping[str, str] = field(default_factory=dict)  # from a field to the column that holds it
    template: PromptTemplate | None = None
    by: tuple[str, ...] = ()
    for_target: bool = False  # a function gets the case, so any column may be of use and no prompt is needed

    @classmethod
    def of(cls, renamed: Mapping[str, str] | None, prompt: Any, by: str | Sequence[str], for_target: bool) -> Self:
        pairs = renamed.items() if isinstance(renamed, Mapping) else () if renamed is None else [(None, None)]
        if not all(isinstance(name, str) and name.strip() for pair in pairs for name in pair):
            raise invalid("columns", renamed, 'a mapping from field to column, such as {"prompt": "question"}')
        names = {field_name(new): field_name(old) for new, old in pairs}
        template = None if prompt is None else PromptTemplate(prompt)
        return cls({new: old for new, old in names.items() if new != old}, template, column_names(by), for_target)

    @property
    def used(self) -> frozenset[str]:
        """The columns that were asked for by name."""
        return frozenset({*self.renamed.values(), *self.by, *(self.template.columns if self.template else ())})

    def split(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a row's fields under their new names, and the columns that are no longer read as fields."""
        taken = {*self.renamed.values(), *(SHADOWED & self.template.columns if self.template else ())}
        fields = {name: value for name, value in row.items() if name not in taken}
        for name in fields.keys() & self.renamed.keys():
            remedy = f"Rename it too, as with --column old_{name}={name}."
            raise InputError(f"{name} is to come from {self.renamed[name]}, and the case has its own. {remedy}")
        fields |= {new: row[old] for new, old in self.renamed.items() if old in row}
        return fields, {name: value for name, value in row.items() if name in taken}

    def lacking(self, found: Collection[str]) -> str:
        """Name the columns to be renamed that are not among those found, as a sentence."""
        missing = [old for old in self.renamed.values() if old not in found]
        return f" It has nothing under {listed(missing, 'or'):.200}, which --column names." if missing else ""

    def require_all(self, source: str, found: Collection[str], own: Collection[str]) -> None:
        """Refuse a column that was asked for and that no case has. `own` are those that are not fields."""
        has = f"The cases have {', '.join(sorted(found)):.300}."
        for name in (name for name in self.renamed.values() if name not in found):
            raise InputError(f"--column names {name:.80}, which no case in {source} has. {has}")
        for name in (name for name in self.by if name not in own):
            choices = f"Give one of {', '.join(sorted(own)):.300}" if own else "Add one, such as category"
            raise InputError(f"--by takes a column of your own, and {source} has none named {name:.80}. {choices}.")
        for name in sorted(self.template.columns - {*found}) if self.template else ():
            assert self.template
            raise bad_line(self.template.name, self.template.line_of(name), f"No case in {source} has {name}. {has}")
