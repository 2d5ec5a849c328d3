"""Qwen3: Qwen2 with norms on the query and key heads in place of its biases."""

from dataclasses import replace

from tokenglass.models.families.qwen2 import QWEN2

QWEN3 = replace(QWEN2, defaults={**QWEN2.defaults, "head_dim": 128}, fixed={"head_norms": True})
