"""The settings of a run: what each may be, and where its value comes from."""

import difflib
import math
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import SURROGATE, Range, boolean, checks_of, invalid, real, whole

BAN = -1e30  # stands for a bias of minus infinity, which JSON cannot write
MOST_STOPS, LONGEST_STOP, MOST_ALTERNATIVES = 64, 1024, 100


def _ids(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise invalid(name, value, "a list of token ids")
    return tuple(sorted({whole(f"An id in {name}", token, 0) for token in value}))


def _bias(name: str, value: Any) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise invalid(name, value, "a mapping from token id to bias")
    biases = {}
    for key, bias in value.items():
        digits = isinstance(key, str) and len(key) <= 12 and key.isdecimal()
        token = whole(f"An id in {name}", int(key) if digits else key, 0)
        biases[token] = BAN if bias == -math.inf else real(f"The bias of id {token}", bias, BAN, -BAN)
    return dict(sorted(biases.items()))


def _stops(name: str, value: Any) -> tuple[str, ...]:
    stops = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if len(stops) > MOST_STOPS or not all(isinstance(s, str) and 0 < len(s) <= LONGEST_STOP for s in stops):
        raise invalid(name, value, f"up to {MOST_STOPS} strings of 1 to {LONGEST_STOP} characters")
    if any(map(SURROGATE.search, stops)):
        raise invalid(name, value, "valid Unicode text")
    return stops


@dataclass(frozen=True)
class Settings:
    temperature: Annotated[float, Range(0, 1e6)] = 1.0  # divides the logits; 0 is greedy
    top_k: Annotated[int, Range(0)] = 0  # keeps this many of the best tokens; 0 keeps all
    top_p: Annotated[float, Range(0, 1.0)] = 1.0  # keeps the fewest best tokens that total this probability
    min_p: Annotated[float, Range(0, 1.0)] = 0.0  # keeps tokens at least this share as probable as the best
    seed: Annotated[int, Range(-(2**63), 2**64 - 1)] = 0  # fixes the draws; if unset, one is chosen and recorded
    # Added to the logits, by id; -inf bans a token, and is recorded as -1e30.
    logit_bias: Annotated[dict[int, float], _bias] = field(default_factory=dict)
    # Divides a positive logit and multiplies a negative one, once, for tokens in the prompt or the answer.
    repetition_penalty: Annotated[float, Range(1e-6, 1e6)] = 1.0
    presence_penalty: Annotated[float, Range(-1e6, 1e6)] = 0.0  # subtracted once from tokens in the answer
    frequency_penalty: Annotated[float, Range(-1e6, 1e6)] = 0.0  # subtracted for each time a token is in the answer
    penalty_window: Annotated[int, Range(0)] = 0  # the penalties look back this many tokens; 0 is all
    max_tokens: Annotated[int | None, Range(0)] = None  # the most steps
    stop: Annotated[tuple[str, ...], _stops] = ()  # the text is cut before any of these
    stop_ids: Annotated[tuple[int, ...], _ids] = ()  # further tokens that end the answer
    end_ids: Annotated[tuple[int, ...], _ids] = ()  # the model's own end tokens
    ignore_eos: Annotated[bool, boolean] = False  # switches `end_ids` off
    context: Annotated[int, Range(1)] = 1  # positions for prompt and answer; if unset, all that the model has
    # Alternatives that each step records, with the raw model's probabilities.
    top_logprobs: Annotated[int, Range(0, MOST_ALTERNATIVES)] = 5


CHECKS = checks_of(Settings)


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are set, in their plain form. None leaves one unset."""
    for name in given.keys() - CHECKS.keys():
        close = difflib.get_close_matches(name, CHECKS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(CHECKS)}."
        raise InputError(f"There is no setting named {name}. {hint}")
    return {name: CHECKS[name](name, value) for name, value in given.items() if value is not None}


def resolve(layers: Mapping[str, Mapping[str, Any]]) -> tuple[Settings, dict[str, str]]:
    """Merge named layers, later over earlier. Also returns the layer that each value came from."""
    values: dict[str, Any] = {"seed": secrets.randbits(32)}
    sources = dict.fromkeys(CHECKS, "default") | {"seed": "chosen"}
    for source, layer in layers.items():
        values |= (stated := checked(layer))
        sources |= dict.fromkeys(stated, source)
    return Settings(**values), sources
