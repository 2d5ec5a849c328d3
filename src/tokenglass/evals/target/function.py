"""Naming the target so that another process can import it, and importing it there."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid

IN_A_WORKER = "TOKENGLASS_TARGET_WORKER"
Target = str | Callable[..., Any]


@dataclass(frozen=True)
class Location:
    label: str  # as the user would write it
    attribute: str  # it may have dots
    file: str | None
    module: str | None  # in place of a file, for a function inside a package


def _of_function(function: Any) -> Location:
    name, module = getattr(function, "__qualname__", ""), sys.modules.get(getattr(function, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    if not (module and file and Path(file).is_file() and getattr(module, name, None) is function):
        raise InputError(
            f"The target {name or function!r:.80} cannot be imported by another process, which is where it runs. "
            "Define it with def at the top level of a file, and not in a notebook or inside a function."
        )
    if module.__spec__ and module.__spec__.parent:
        return Location(f"{module.__spec__.name}:{name}", name, None, module.__spec__.name)
    return Location(f"{Path(file).name}:{name}", name, str(Path(file).absolute()), None)


def locate(target: Target) -> Location:
    """Find a function, or app.py:answer, or package.module:answer. Nothing is imported."""
    if os.environ.get(IN_A_WORKER):
        raise InputError('The file starts an evaluation as it is imported. Put that under if __name__ == "__main__":')
    if callable(target):
        return _of_function(target)
    place, _, attribute = target.rpartition(":") if isinstance(target, str) else ("", "", "")
    if not (place and all(map(str.isidentifier, attribute.split(".")))):
        raise invalid("target", target, "a file and a function, as in app.py:answer")
    if Path(place).is_file():
        return Location(target, attribute, str(Path(place).absolute()), None)
    if place.endswith(".py") or not all(map(str.isidentifier, place.split("."))):
        raise InputError(f"The target's file {place:.200} does not exist. Check the path.")
    return Location(target, attribute, None, place)


def imported(location: Location) -> Callable[..., Any]:
    """Import the target, which may import its neighbours as a script can."""
    if location.file:
        sys.path.insert(0, str((path := Path(location.file)).parent))
        name = path.stem if path.stem not in sys.modules else f"{path.stem}_target"
        if not (spec := importlib.util.spec_from_file_location(name, path)) or not spec.loader:
            raise InputError("It is not a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.insert(0, str(Path.cwd()))
        module = importlib.import_module(location.module or "")
    try:
        function: Callable[..., Any] = reduce(getattr, location.attribute.split("."), module)  # type: ignore[assignment]
    except AttributeError:
        raise InputError(f"It defines no function named {location.attribute}") from None
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(f"{location.attribute} must be a function that takes one argument, the case") from None
    return function
