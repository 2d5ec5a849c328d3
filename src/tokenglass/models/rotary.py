"""Rotary position angles. They round to float32 at the points where transformers' do."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.elementary import cos_and_sin, exp, log
from tokenglass.models.config import SIZE_LIMIT, Config

Floats = NDArray[np.float32]
f32 = np.float32
BLOCK = 128  # positions worked out at a time


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # radians per position, one for each pair of features
    magnitude: float = 1
    factors: str | None = None  # short or long, in a model that has one set for short texts and one for long
    reach: int | None = None  # the positions that the short ones are meant for
    stretched: int = 0  # the positions that YaRN stretches it to
    growth: tuple[float, int] | None = None  # (g, n): the magnitude is times 1 + g * log(1 + position // n)

    def rope(self, position: int) -> Floats:
        """[2 * pairs]: the cosines, then the sines."""
        row: Floats = _block(self.frequencies, position // BLOCK)[position % BLOCK]
        if self.growth and (periods := position // self.growth[1]):
            return row * f32(self.magnitude * (1 + self.growth[0] * log(1.0 + periods)))
        return row if self.magnitude == 1 else row * f32(self.magnitude)


@lru_cache(maxsize=128)
def _block(frequencies: tuple[float, ...], number: int) -> Floats:
    angles = np.arange(number * BLOCK, (number + 1) * BLOCK).astype(f32)[:, None] * np.array(frequencies, f32)
    return np.concatenate(cos_and_sin(angles), axis=1).astype(f32)


def _llama3(frequencies: Floats, settings: Config) -> Floats:
    """Apply Llama 3's scaling: low frequencies are divided by the factor, high ones stay, and those between blend."""
    factor, original = settings.number("factor"), settings.count("original_max_position_embeddings")
    low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if high <= low:
        raise settings.wrong("high_freq_factor", "above low_freq_factor")
    wavelengths = f32(1) / frequencies * f32(2 * math.pi)
    blend = (f32(1) / wavelengths * f32(original) - f32(low)) / f32(high - low)
    blended = (1 - blend) * frequencies / f32(factor) + blend * frequencies
    slowed = np.where(wavelengths > f32(original / low), frequencies / f32(factor), blended)
    return np.where(wavelengths < f32(original / high), frequencies, slowed)


def _longrope(waves: Floats, settings: Config) -> Rotary:
    """Apply the LongRoPE factors chosen at load. Switching later, as transformers does, would change earlier logits."""
    factors = settings.get("rotary_factors", "short")
    original = settings.count("original_max_position_embeddings", low=2)
    stretch = settings.number("factor", settings.count("max_position_embeddings") / original)
    magnitude = settings.number("attention_factor", math.sqrt(1 + log(stretch) / log(original)) if stretch > 1 else 1)
    frequencies = f32(1) / (np.array(settings.numbers(f"{factors}_factor", len(waves)), f32) * waves)
    return Rotary(tuple(frequencies.tolist()), magnitude, factors, original if factors == "short" else None)


def _yarn(waves: Floats, settings: Config) -> Rotary:
    """Apply YaRN: pairs that turn often in the original length stay, the slow ones are slowed, and the rest blend."""
    most = settings.count("max_position_embeddings", 2048)
    original, base = settings.count("original_max_position_embeddings", most), settings.number("rope_theta", 1e4)
    factor = settings.number("factor", most / original)
    if base <= 1:
        raise settings.wrong("rope_theta", "above 1")

    def pair_with(turns: float) -> float:
        return float(len(waves) * log(original / (turns * 2 * math.pi)) / log(base))

    def gain(key: str | None) -> float:
        return float(0.1 * (settings.number(key) if key else 1) * log(max(factor, 1.0)) + 1)

    low, high = pair_with(settings.number("beta_fast", 32)), pair_with(settings.number("beta_slow", 1))
    if settings.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * len(waves) - 1)
    kept = 1 - np.clip((np.arange(len(waves), dtype=f32) - f32(low)) / f32(high - low or 0.001), 0, 1)
    frequencies = f32(1) / (f32(factor) * waves) * (1 - kept) + f32(1) / waves * kept
    relative = settings.get("mscale") and settings.get("mscale_all_dim")
    magnitude = settings.number("attention_factor", gain("mscale") / gain("mscale_all_dim") if relative else gain(None))
    return Rotary(tuple(frequencies.tolist()), magnitude, stretched=min(int(original * factor), SIZE_LIMIT))


def _proportional(settings: Config, head_size: int) -> Rotary:
    """Pair up the whole head as usual, and turn the fastest pairs alone."""
    share = settings.number("partial_rotary_factor", 1)
    turning = settings.count("turning_pairs", int(share * head_size // 2), head_size // 2, low=0)
    whole = {"rope_type": "linear", "rope_theta": settings.get("rope_theta"), "factor": settings.get("factor", 1)}
    frequencies = read_rotary(Config(whole), head_size).frequencies
    return Rotary(frequencies[:turning] + (0.0,) * (len(frequencies) - turning))


def rotary_settings(config: Config) -> Config:
    """Merge transformers 4's `rope_theta` and `rope_scaling`, or 5's `rope_parameters`. The inner value wins."""
    inner = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    original = "original_max_position_embeddings"  # ... except for this one
    outer = {original: config.get(original)} if config.get(original) else {}
    return Config({**config.values, "rope_type": inner.get("type"), **inner.values, **outer})


def read_rotary(settings: Config, head_size: int, *, partial: bool = False) -> Rotary:
    """Compute the frequencies that the settings describe. With `partial`, some of a head's features may not rotate."""
    kinds = "default", "linear", "llama3", "longrope", "su", "yarn", "divided", "proportional"
    if (kind := settings.among("rope_type", kinds, "default")) == "proportional":
        return _proportional(settings, head_size)
    share = settings.number("partial_rotary_factor", 1) if partial else settings.among("partial_rotary_factor", (1,), 1)
    rotated = settings.count("rotary_dim", int(head_size * share), head_size)
    if rotated % 2 or (rotated < head_size and not partial):
        raise settings.wrong("head_dim", "even, and rotated whole")
    exponents = np.arange(0, rotated, 2, dtype=f32) / f32(rotated)
    waves = exp(exponents.astype(np.float64) * log(float(f32(settings.number("rope_theta", 1e4))))).astype(f32)
    if kind in ("longrope", "su"):
        return _longrope(waves, settings)
    if kind == "yarn":
        return _yarn(waves, settings)
    frequencies = f32(1) / waves
    if kind == "linear":
        frequencies = frequencies / f32(settings.number("factor"))
    elif kind == "divided":  # how GGUF stores Llama 3's scaling
        frequencies = frequencies / np.array(settings.numbers("divisors", len(waves)), f32)
    elif kind == "llama3":
        frequencies = _llama3(frequencies, settings)
    return Rotary(tuple(frequencies.tolist()))
