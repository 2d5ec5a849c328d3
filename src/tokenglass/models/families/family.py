"""The record in which a family states how it differs from Llama, and the usual names of tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tokenglass.kernels.program import Floats
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.weight_map import Mend, Naming

QKV = ("query", "key", "value")
Tensors = Mapping[str, tuple[str, str]]  # each role's name in transformers, and in GGUF
_TENSORS: Tensors = {
    "embedding": ("embed_tokens", "token_embd"),
    "mixer_norm": ("layers.{}.input_layernorm", "blk.{}.attn_norm"),
    "query": ("layers.{}.self_attn.q_proj", "blk.{}.attn_q"),
    "key": ("layers.{}.self_attn.k_proj", "blk.{}.attn_k"),
    "value": ("layers.{}.self_attn.v_proj", "blk.{}.attn_v"),
    "query_norm": ("layers.{}.self_attn.q_norm", "blk.{}.attn_q_norm"),
    "key_norm": ("layers.{}.self_attn.k_norm", "blk.{}.attn_k_norm"),
    "output": ("layers.{}.self_attn.o_proj", "blk.{}.attn_output"),
    "mlp_norm": ("layers.{}.post_attention_layernorm", "blk.{}.ffn_norm"),
    "gate": ("layers.{}.mlp.gate_proj", "blk.{}.ffn_gate"),
    "up": ("layers.{}.mlp.up_proj", "blk.{}.ffn_up"),
    "down": ("layers.{}.mlp.down_proj", "blk.{}.ffn_down"),
    "router": ("layers.{}.mlp.gate", "blk.{}.ffn_gate_inp"),
    "expert_gate": ("layers.{}.mlp.experts.gate_up_proj", "blk.{}.ffn_gate_exps"),
    "expert_up": ("layers.{}.mlp.experts.gate_up_proj", "blk.{}.ffn_up_exps"),
    "expert_down": ("layers.{}.mlp.experts.down_proj", "blk.{}.ffn_down_exps"),
    "final_norm": ("norm", "output_norm"),
    "head": ("lm_head", "output"),
}
EACH_EXPERT = {f"expert_{role}": f"layers.{{}}.mlp.experts.{{expert}}.{role}_proj" for role in ("gate", "up", "down")}
WRAPPED = (
    "model.",
    "",
    "language_model.model.",
    "language_model.",
    "model.language_model.",
)  # in a model of many media
_MEDIA = (
    "vision_tower",
    "vision_embedder",
    "visual",
    "multi_modal_projector",
    "embed_vision",
    "audio_tower",
    "embed_audio",
)
NOT_TEXT = tuple(f"{prefix}{part}." for prefix in ("", "model.") for part in _MEDIA)
_FUSED = dict.fromkeys(QKV, "blk.{}.attn_qkv"), dict.fromkeys(("expert_gate", "expert_up"), "blk.{}.ffn_gate_up_exps")


def naming(changed: Tensors | None = None, **options: Any) -> Naming:
    """Transformers' usual names, with some changed."""
    return Naming({role: names[0] for role, names in {**_TENSORS, **(changed or {})}.items()}, **options)


def gguf_naming(changed: Tensors | None = None, *fused: Mapping[str, str], paired: bool = False) -> Naming:
    """GGUF's usual names, with some changed. The converter has already transposed matrices and mended vectors."""
    names = {role: names[1] for role, names in {**_TENSORS, **(changed or {})}.items()}
    in_config = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
    return Naming(names, ("",), (*_FUSED, *fused), paired=paired, not_weights=in_config)


def _plus_one(values: Floats) -> Floats:
    return values + np.float32(1)


def stored_less_one(*more: str) -> dict[str, Mend]:
    """The mends of a family that stores the usual norms' weights, and those of `more` roles, less 1."""
    return dict.fromkeys((*(role for role in _TENSORS if role.endswith("norm")), *more), _plus_one)


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture]
    gguf: Gguf
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for absent keys, as in transformers
    naming: Naming = field(default_factory=naming)
    packed: str | None = None  # the `quant_method` of its published safetensors, if that can be read
