"""Rotary position angles. They round to float32 at the points where transformers' do."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.elementary import cos_and_sin, exp, log
from tokenglass.models.config import Config

Floats = NDArray[np.float32]
f32 = np.float32
BLOCK = 128  # positions worked out at a time


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # radians per position, one for each pair of features

    def turns(self, position: int) -> Floats:
        """[2 * pairs]: the cosines, then the sines."""
        row: Floats = _block(self.frequencies, position // BLOCK)[position % BLOCK]
        return row


@lru_cache(maxsize=128)
def _block(frequencies: tuple[float, ...], number: int) -> Floats:
    angles = np.arange(number * BLOCK, (number + 1) * BLOCK).astype(f32)[:, None] * np.array(frequencies, f32)
    return np.concatenate(cos_and_sin(angles), axis=1).astype(f32)


def _llama3(frequencies: Floats, settings: Config) -> Floats:
    """Long waves slow down by the factor, short ones stay, and those between blend."""
    factor, original = settings.number("factor"), settings.count("original_max_position_embeddings")
    low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if high <= low:
        raise settings.wrong("high_freq_factor", "above low_freq_factor")
    wavelengths = f32(1) / frequencies * f32(2 * math.pi)
    blend = (f32(1) / wavelengths * f32(original) - f32(low)) / f32(high - low)
    blended = (1 - blend) * frequencies / f32(factor) + blend * frequencies
    slowed = np.where(wavelengths > f32(original / low), frequencies / f32(factor), blended)
    return np.where(wavelengths < f32(original / high), frequencies, slowed)


def read_rotary(config: Config, head_size: int, default_base: float = 1e4) -> Rotary:
    """transformers 4 wrote `rope_theta` and `rope_scaling`; 5 writes `rope_parameters`. The inner value wins."""
    inner = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    outer = {key: config.get(key) for key in ("rope_theta", "partial_rotary_factor")}
    settings = Config({**outer, "rope_type": inner.get("type"), **inner.values})
    kind = settings.among("rope_type", ("default", "linear", "llama3"), "default")
    settings.among("partial_rotary_factor", (1,), 1)
    if head_size % 2:
        raise config.wrong("head_dim", "even")
    exponents = np.arange(0, head_size, 2, dtype=f32) / f32(head_size)
    base = float(f32(settings.number("rope_theta", default_base)))
    frequencies = f32(1) / exp(exponents.astype(np.float64) * log(base)).astype(f32)
    if kind == "linear":
        frequencies = frequencies / f32(settings.number("factor"))
    elif kind == "llama3":
        frequencies = _llama3(frequencies, settings)
    return Rotary(tuple(frequencies.tolist()))
