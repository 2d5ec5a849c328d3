"""Phi-3: Mistral with fused projections and partial rotary positions."""

from functools import partial

from tokenglass.models.families.llama import NAMES, QKV, Family, gguf_naming
from tokenglass.models.families.mistral import read_mistral
from tokenglass.models.weight_map import Naming

_FUSED = dict.fromkeys(QKV, "layers.{}.self_attn.qkv_proj")
_FUSED |= dict.fromkeys(("gate", "up"), "layers.{}.mlp.gate_up_proj")
PHI3 = Family(
    partial(read_mistral, partial_rotary=True),
    {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096},
    naming=Naming(NAMES | _FUSED),
    gguf=gguf_naming(dict.fromkeys(QKV, "blk.{}.attn_qkv") | {"gate": "blk.{}.ffn_up"}),
)
