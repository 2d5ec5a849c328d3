"""Refusing an option that takes one value and is given two, where Typer would silently take the last."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from tokenglass.base.errors import InputError


def _refuse_repeats(command: TyperCommand | TyperGroup, ctx: Any, args: list[str]) -> None:
    """Parse the line as if every option could be repeated, and look at the values that each gathers."""
    lenient = copy(command)
    lenient.params = [copy(parameter) for parameter in command.params]
    single = [p for p in lenient.params if isinstance(p, TyperOption) and not p.multiple and p.name]
    for option in single:
        option.multiple = True
    given, _, _ = lenient.make_parser(ctx).parse_args(list(args))
    for option in single:
        if len(values := list(dict.fromkeys(given.get(option.name or "", ())))) > 1:
            flag = max(option.opts, key=len)
            both = [flag, *option.secondary_opts] if option.is_flag else [f"{value!r:.40}" for value in values]
            raise InputError(f"{flag} takes one value, and was given {both[0]} and {both[1]}. Keep one of them.")


class CheckedCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class CheckedGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)
