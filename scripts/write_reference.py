"""Write the generated pages of docs/reference. Each is a Jinja template, filled from the code."""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jinja2
import typer

import tokenglass as tg
from tokenglass.base.validate import Range, checks_of
from tokenglass.base.wording import capital
from tokenglass.cli import options
from tokenglass.cli.main import application
from tokenglass.sampling.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
HEADER = "<!-- Written by scripts/write_reference.py. Edit the code, or scripts/reference_pages/{}. -->\n"
SHARED = {
    "Model": options.LOADING,
    "Endpoint": options.REMOTE,
    "Prompt": options.PROMPTING,
    "Generation": options.GENERATION,
    "Intervention": options.INTERVENING,
    "Filter": options.FILTERS,
}


def code(name: str) -> Any:
    """Return what a dotted name below `tokenglass` stands for."""
    module, _, last = name.rpartition(".")
    return resolve_name(f"tokenglass.{module}:{last}")


def number(value: float) -> str:
    if abs(value) >= 1 << 20 and value % (1 << 20) == 0:
        return f"{int(value) >> 20} Mi"
    return f"{int(value):,}" if value == int(value) else f"{value:g}"


def limit(name: str, field: str | None = None) -> str:
    """Return a constant, or the highest value that a record's field allows."""
    check = checks_of(code(name))[field] if field else None
    return number(check.high if isinstance(check, Range) else code(name))


def comments(record: type) -> dict[str, str]:
    """Return the comment on each field of a dataclass: the one that ends its line, or else the one above it."""
    lines = (source := inspect.getsource(record)).splitlines()
    found = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.AnnAssign):
            above, own = lines[node.lineno - 2].strip(), lines[node.lineno - 1].partition("  # ")[2]
            sentence = above[2].lower() + above[3:].rstrip(".") if above.startswith("# ") else ""
            found[ast.unparse(node.target)] = own or sentence
    return found


def settings() -> str:
    checks, about = checks_of(Settings), comments(Settings)
    rows = ["| Setting | Default | Range | Effect |", "|---|---|---|---|"]
    for field in fields(Settings):
        check, effect = checks[field.name], about[field.name]
        allowed = ""
        if isinstance(check, Range) and check.high < Range.high:
            allowed = f"{number(check.low)} to {number(check.high)}"
        default = "" if field.default in (MISSING, None, ()) or "if unset" in effect else field.default
        rows.append(f"| `{field.name}` | {default} | {allowed} | {capital(effect)} |")
    return "\n".join(rows)


def keys(*names: str, without: Sequence[str] = ()) -> str:
    """List the fields of records. Each that has a comment gets a row, and the others share one."""
    plain, rows = [], []
    for record in map(code, names):
        about = comments(record)
        for field in (field for field in fields(record) if field.name not in without):
            key = f"`{field.name}`" + (f" ({field.metadata['since']})" if "since" in field.metadata else "")
            if text := about.get(field.name):
                rows.append(f"- {key}: " + re.sub(r"\bNone\b", "null", text))
            else:
                plain.append(key)
    return "\n".join([*(["- " + ", ".join(plain)] if plain else []), *rows])


def _summary(thing: object) -> str:
    return " ".join((inspect.getdoc(thing) or "").split())


def _call(name: str, function: Any) -> str:
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))
    return f"- `{name}{signature}`  \n  {_summary(function)}".rstrip()


def functions() -> str:
    exported = ((name, getattr(tg, name)) for name in dir(tg))
    return "\n".join(_call(f"tg.{name}", value) for name, value in exported if inspect.isfunction(value))


def members(name: str, *wanted: str) -> str:
    """List a class's methods. `__init__` stands for calling the class."""
    kind = code(name)
    return "\n".join(
        _call(f"tg.{kind.__name__}", kind) if method == "__init__" else _call(f".{method}", getattr(kind, method))
        for method in wanted
    )


def _flag(option: Any) -> tuple[str, str]:
    value = "" if option.is_flag else f" {option.metavar}" if option.metavar else ""
    is_shown = option.default not in (None, False, "") and "[default" not in option.help
    names = " / ".join([*option.opts, *option.secondary_opts])
    return f"`{names}{value}`", option.help + (f" [default: {option.default}]" if is_shown else "")


def _commands(path: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield path, command
    for name, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from _commands(f"{path} {name}".strip(), below)


def _group_of(option: Any) -> str | None:
    """Name the shared group that has this very option."""
    for group, shared in SHARED.items():
        if option.name in shared and shared[option.name].__metadata__[0].help == option.help:
            return group
    return None


def commands() -> str:
    parts, shared = [], {group: dict[str, tuple[str, str]]() for group in SHARED}
    for path, command in list(_commands("", typer.main.get_command(application())))[1:]:
        flags = [p for p in command.params if p.param_type_name == "option" and not p.hidden]
        own, used = [], dict[str, list[Any]]()
        for option in flags:
            if group := _group_of(option):
                used.setdefault(group, []).append(option)
                shared[group][option.name] = _flag(option)
            elif option.name != "as_json":
                own.append(_flag(option))
        also = [
            f"the [{group.lower()} flags](#{group.lower()}-flags)"
            if len(some) == len(SHARED[group])
            else ", ".join(f"`{option.opts[0]}`" for option in some)
            for group, some in used.items()
        ] + ["`--json`" for option in flags if option.name == "as_json"]
        arguments = "".join(f" {p.metavar or p.name.upper()}" for p in command.params if p.param_type_name != "option")
        summary = " ".join(command.help.partition("\n\n")[0].split())
        takes = f" Takes {', '.join(also)}." if also else ""
        parts.append(f"### {path}\n\n`tokenglass {path}{arguments}`: {summary}{takes}")
        parts += ["\n".join(f"- {flag}: {about}" for flag, about in own)] if own else []
    parts.append("## Shared flags")
    for group, rows in shared.items():
        parts.append(f"### {group} flags\n\n" + "\n".join(f"- {flag}: {about}" for flag, about in rows.values()))
    return "\n\n".join(parts)


def pages() -> dict[Path, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "scripts" / "reference_pages"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    offered = {f.__name__: f for f in (code, commands, functions, keys, limit, members, settings)}
    return {
        ROOT / "docs" / "reference" / name: HEADER.format(name) + templates.get_template(name).render(offered)
        for name in templates.list_templates()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
