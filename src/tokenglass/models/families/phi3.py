"""Phi-3: Mistral with fused projections and partial rotary positions."""

from functools import partial

from tokenglass.models.families.family import QKV, Family, gguf_naming, naming
from tokenglass.models.families.gguf import WINDOW_KEYS, Gguf
from tokenglass.models.families.mistral import read_mistral

_TENSORS = dict.fromkeys(QKV, ("layers.{}.self_attn.qkv_proj", "blk.{}.attn_qkv"))
_TENSORS |= dict.fromkeys(("gate", "up"), ("layers.{}.mlp.gate_up_proj", "blk.{}.ffn_up"))
PHI3 = Family(
    partial(read_mistral, partial_rotary=True),
    Gguf("phi3", gguf_naming(_TENSORS), WINDOW_KEYS),
    {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096},
    naming(_TENSORS),
)
