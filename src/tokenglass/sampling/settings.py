"""The settings of a run: what each may be, and where its value comes from."""

import difflib
import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from tokenglass.base.errors import InputError

BAN = -1e30  # stands for a bias of minus infinity, which JSON cannot write
MOST_STOPS, LONGEST_STOP, MOST_ALTERNATIVES = 64, 1024, 100


@dataclass(frozen=True)
class Settings:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = 0
    logit_bias: dict[int, float] = field(default_factory=dict)
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalty_window: int = 0
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    stop_ids: tuple[int, ...] = ()
    end_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    context: int = 1
    top_logprobs: int = 5


Check = Callable[[str, Any], Any]


def _wrong(name: str, value: Any, expected: str) -> InputError:
    return InputError(f"{name} cannot be {value!r:.80}. Give {expected}.")


def real(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < low or not value <= high:
        raise _wrong(name, value, f"a number from {low:g} to {high:g}")
    return float(value) + 0.0  # -0.0 becomes 0.0


def _number(low: float, high: float) -> Check:
    return lambda name, value: real(name, value, low, high)


def whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise _wrong(name, value, f"a whole number from {low} to {high}")
    return int(value)


def _whole(low: int, high: int = 2**31 - 1) -> Check:
    return lambda name, value: whole(name, value, low, high)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong(name, value, "True or False")
    return value


def _ids(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise _wrong(name, value, "a list of token ids")
    return tuple(sorted({_whole(0)(f"An id in {name}", token) for token in value}))


def _bias(name: str, value: Any) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise _wrong(name, value, "a mapping from token id to bias")
    biases = {}
    for key, bias in value.items():
        digits = isinstance(key, str) and len(key) <= 12 and key.isdecimal()
        token = _whole(0)(f"An id in {name}", int(key) if digits else key)
        biases[token] = BAN if bias == -math.inf else _number(BAN, -BAN)(f"The bias of id {token}", bias)
    return dict(sorted(biases.items()))


def _stops(name: str, value: Any) -> tuple[str, ...]:
    stops = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if len(stops) > MOST_STOPS or not all(isinstance(s, str) and 0 < len(s) <= LONGEST_STOP for s in stops):
        raise _wrong(name, value, f"up to {MOST_STOPS} strings of 1 to {LONGEST_STOP} characters")
    if any("\ud800" <= character <= "\udfff" for stop in stops for character in stop):
        raise _wrong(name, value, "valid Unicode text")
    return stops


CHECKS: dict[str, Check] = {
    "temperature": _number(0, 1e6),
    "top_k": _whole(0),
    "top_p": _number(0, 1),
    "min_p": _number(0, 1),
    "seed": _whole(-(2**63), 2**64 - 1),
    "logit_bias": _bias,
    "repetition_penalty": _number(1e-6, 1e6),
    "presence_penalty": _number(-1e6, 1e6),
    "frequency_penalty": _number(-1e6, 1e6),
    "penalty_window": _whole(0),
    "max_tokens": _whole(0),
    "stop": _stops,
    "stop_ids": _ids,
    "end_ids": _ids,
    "ignore_eos": _flag,
    "context": _whole(1),
    "top_logprobs": _whole(0, MOST_ALTERNATIVES),
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are set, in their plain form. None leaves one unset."""
    for name in given.keys() - CHECKS.keys():
        close = difflib.get_close_matches(name, CHECKS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(CHECKS)}."
        raise InputError(f"There is no setting named {name}. {hint}")
    return {name: CHECKS[name](name, value) for name, value in given.items() if value is not None}


def resolve(layers: Mapping[str, Mapping[str, Any]]) -> tuple[Settings, dict[str, str]]:
    """Each named layer overrides those before it. Also returns the layer that each value came from."""
    values: dict[str, Any] = {"seed": secrets.randbits(32)}
    sources = dict.fromkeys(CHECKS, "default") | {"seed": "chosen"}
    for source, layer in layers.items():
        values |= (stated := checked(layer))
        sources |= dict.fromkeys(stated, source)
    return Settings(**values), sources
