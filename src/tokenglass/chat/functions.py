"""Typed Python functions as tools: the schema that a model is shown, and the check on what it sends back."""

import inspect
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from tokenglass.base.errors import InputError
from tokenglass.base.files import read_text
from tokenglass.runs.record import hash_of_text


class _Untitled(GenerateJsonSchema):
    """Leaves out titles, which repeat names and cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class TypedFunction:
    name: str
    function: Callable[..., Any]
    arguments: type[pydantic.BaseModel]
    parameters: dict[str, Any]  # their JSON schema

    def keywords(self, text: str) -> dict[str, Any]:
        """Parse JSON arguments, or raise pydantic's ValidationError. Nothing is coerced: "3" is no integer."""
        checked, fields = self.arguments.model_validate_json(text, strict=True), self.arguments.model_fields
        return {field.alias or name: getattr(checked, name) for name, field in fields.items()}


def _field(name: str, parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise InputError(f"The tool {name} takes {parameter}, which a model cannot give by name. Use plain parameters.")
    if parameter.annotation is parameter.empty:
        raise InputError(f"The parameter {parameter.name} of the tool {name} has no type. Give it one, such as str.")
    default = ... if parameter.default is parameter.empty else parameter.default
    # Under an alias, a parameter may have a name that pydantic keeps for itself.
    return Annotated[parameter.annotation, pydantic.Field(alias=parameter.name)], default


def typed(function: Callable[..., Any]) -> TypedFunction:
    name = getattr(function, "__name__", "")
    if not callable(function) or not name.isidentifier():
        raise InputError(f"{function!r:.80} cannot be a tool. Give a function that is defined with def.")
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        fields: dict[str, Any] = {f"field{n}": _field(name, parameter) for n, parameter in enumerate(parameters)}
        arguments = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        schema = arguments.model_json_schema(schema_generator=_Untitled)
    except InputError:
        raise
    except Exception as error:  # an annotation is an expression, and can fail in any way
        cause = str(error).splitlines()[0].partition(". Set")[0] if str(error) else type(error).__name__
        remedy = "Use types that JSON can hold, or pydantic models."
        raise InputError(f"The types of the tool {name} give no schema ({cause:.200}). {remedy}") from None
    return TypedFunction(name, function, arguments, {key: value for key, value in schema.items() if key != "title"})


def functions_in(path: Path) -> list[Callable[..., Any]]:
    """Run a file, and return the functions in its `__all__`, or else the public ones that it defines."""
    source, folder = read_text(path), str(path.resolve().parent)
    module = types.ModuleType(f"tokenglass_tools_{hash_of_text(ascii(path.resolve()))[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, folder)  # it may import its neighbours, as a script can
    try:
        exec(compile(source, str(path), "exec"), vars(module))
        listed = [getattr(module, name) for name in getattr(module, "__all__", ())]
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path} failed{where}: {type(error).__name__}: {error}. Mend the file.") from None
    finally:
        sys.path.remove(folder)
    own = [v for k, v in vars(module).items() if k[0] != "_" and getattr(v, "__module__", None) == module.__name__]
    found = [value for value in listed or own if inspect.isfunction(inspect.unwrap(value))]
    if not found:
        raise InputError(f"{path} defines no tool. Write a function with typed parameters and a docstring.")
    return list(dict.fromkeys(found))
