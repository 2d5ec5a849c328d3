"""The settings of one training of a transformer. With the data and the parent, they decide every step."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.validate import Range, checks_of

MOST_STEPS = 1000  # unless they are given
LAST_RATE = 0.05  # of the highest

FOR_A_NEW_MODEL = ("tokenizer", "vocab_size", "layers", "width", "heads")


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """A zero in context, batch_size or steps, and None elsewhere, is settled once the data is known."""

    method: str  # scratch, full or lora
    rank: Annotated[int | None, Range(1, 1024)] = None
    tokenizer: str | None = None
    vocab_size: Annotated[int | None, Range(4, 1 << 22)] = None
    layers: Annotated[int | None, Range(1, 256)] = None
    width: Annotated[int | None, Range(2, 16384)] = None
    heads: Annotated[int | None, Range(1, 256)] = None
    lines: bool = False
    held_out: Annotated[float | None, Range(0, 0.5)] = None
    context: Annotated[int, Range(2, 1 << 20)] = 0
    batch_size: Annotated[int, Range(1, 65536)] = 0
    steps: Annotated[int, Range(1, 1_000_000)] = 0
    warmup: Annotated[int | None, Range(0, 1_000_000)] = None
    learning_rate: Annotated[float, Range(1e-12, 1e30)]
    weight_decay: Annotated[float, Range(0, 100.0)] = 0.0
    clip: Annotated[float, Range(1e-12, 1e30)] = 1.0
    seed: Annotated[int, Range(0, 2**63 - 1)] = 0

    def rate_at(self, step: int) -> float:
        """Return the learning rate: a linear warm-up, then a cosine decay. Steps count from 1."""
        warmup = self.warmup or 0
        if step <= warmup:
            return self.learning_rate * step / warmup
        cosine = (1 + math.cos(math.pi * (step - warmup - 1) / max(1, self.steps - warmup - 1))) / 2
        return self.learning_rate * (LAST_RATE + (1 - LAST_RATE) * cosine)


DEFAULTS = {
    "scratch": TrainingConfig(
        method="scratch", tokenizer="bpe", layers=4, width=128, heads=4, learning_rate=4e-3, weight_decay=0.4
    ),
    "full": TrainingConfig(method="full", learning_rate=5e-5),
    "lora": TrainingConfig(method="lora", rank=8, learning_rate=5e-4),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that were given, checked."""
    given, names = {k: v for k, v in options.items() if v is not None}, [f.name for f in fields(TrainingConfig)][1:]
    for name, value in given.items():
        if name not in names:
            raise InputError(f"There is no training setting {name!r:.80}. Use one of {', '.join(names)}.")
        if check := checks_of(TrainingConfig).get(name):
            given[name] = check(name, value)
        else:
            given[name] = bool(value) if name == "lines" else str(value)
    return given


def new_config(given: Mapping[str, Any], has_parent: bool, lora: bool) -> TrainingConfig:
    if lora and not has_parent:
        raise InputError("LoRA adjusts a model that exists. Give that model with --from.")
    if "rank" in given and not lora:
        raise InputError("--rank is a setting of LoRA. Add --lora, or leave it out.")
    if has_parent and (name := next((name for name in FOR_A_NEW_MODEL if name in given), None)):
        raise InputError(f"{flag(name)} shapes a new model, and the one given with --from has its shape. Leave it out.")
    config = replace(DEFAULTS["lora" if lora else "full" if has_parent else "scratch"], **given)
    if config.width and config.heads and config.width % (2 * config.heads):
        raise InputError(
            f"A width of {config.width} does not suit {config.heads} heads. Give a multiple of {2 * config.heads}."
        )
    return config


def held_out_share(config: TrainingConfig, characters: int) -> float:
    """Return the share to hold out: a tenth, no more than is quick to test on, and none of a very short text."""
    enough = 200_000 if config.method == "scratch" else 20_000
    return 0.0 if characters < 1000 else min(0.1, enough / characters)


def scheduled(config: TrainingConfig, examples: int) -> TrainingConfig:
    """Settle the batch size, steps and warm-up. A new model makes many passes, and one that exists a few."""
    passes, fewest = (12, 100) if config.method == "scratch" else (3, 30)
    batch_size = config.batch_size or min(8, examples)
    steps = config.steps or min(MOST_STEPS, max(fewest, math.ceil(passes * examples / batch_size)))
    warmup = min(100, steps // 10) if config.warmup is None else config.warmup
    if warmup > steps:
        raise InputError(
            f"A warm-up of {warmup:,} steps is longer than all {steps:,} steps. Shorten it, or add --steps."
        )
    return replace(config, batch_size=batch_size, steps=steps, warmup=warmup)


def resumed_config(stored: Mapping[str, Any], given: Mapping[str, Any], folder: Path) -> TrainingConfig:
    try:
        saved = msgspec.convert(stored, TrainingConfig)
        checked_options({name: value for name, value in asdict(saved).items() if name != "method"})
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"The settings in {folder} are damaged ({error}). Start again with --force.") from None
    for name, value in given.items():
        if value != getattr(saved, name):
            raise InputError(
                f"{folder} was started with {name} {getattr(saved, name)!r:.80}, and --resume cannot change that. "
                f"Leave {flag(name)} out, or start a new training with --from {folder}."
            )
    return saved
