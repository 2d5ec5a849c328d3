"""What checkpoints call the tensor that fills each role."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Naming:
    names: Mapping[str, str]  # role to tensor, with {} for the layer; roles that share a tensor are stacked in it
    prefixes: tuple[str, ...] = ("model.", "")  # any of these may stand before a name
    transposed: bool = False  # the layers' matrices are stored [inputs, outputs]
    paired: bool = False  # query and key rows are ordered for rotating neighbours, not halves
    norm_offset: float = 0  # to be added to the stored weights of norms
    not_weights: tuple[str, ...] = ("rotary_emb.inv_freq",)  # endings of tensors that follow from the config
    not_text: tuple[str, ...] = ()  # beginnings of tensors that read images


_LLAMA = {
    "embedding": "embed_tokens",
    "attention_norm": "layers.{}.input_layernorm",
    "query": "layers.{}.self_attn.q_proj",
    "key": "layers.{}.self_attn.k_proj",
    "value": "layers.{}.self_attn.v_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "output": "layers.{}.self_attn.o_proj",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "gate": "layers.{}.mlp.gate_proj",
    "up": "layers.{}.mlp.up_proj",
    "down": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
    "head": "lm_head",
}
_ATTENTION, _GATED = ("query", "key", "value"), ("gate", "up")

LLAMA = Naming(_LLAMA)
PHI3 = Naming(
    _LLAMA
    | dict.fromkeys(_ATTENTION, "layers.{}.self_attn.qkv_proj")
    | dict.fromkeys(_GATED, "layers.{}.mlp.gate_up_proj")
)
GEMMA3 = Naming(
    _LLAMA
    | {
        "output_norm": "layers.{}.post_attention_layernorm",
        "mlp_norm": "layers.{}.pre_feedforward_layernorm",
        "down_norm": "layers.{}.post_feedforward_layernorm",
    },
    prefixes=("model.", "", "language_model.model.", "language_model.", "model.language_model."),
    norm_offset=1,
    not_text=("vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."),
)
GPT2 = Naming(
    {
        "embedding": "wte",
        "positions": "wpe",
        "attention_norm": "h.{}.ln_1",
        **dict.fromkeys(_ATTENTION, "h.{}.attn.c_attn"),
        "output": "h.{}.attn.c_proj",
        "mlp_norm": "h.{}.ln_2",
        "up": "h.{}.mlp.c_fc",
        "down": "h.{}.mlp.c_proj",
        "final_norm": "ln_f",
        "head": "lm_head",
    },
    prefixes=("transformer.", ""),
    transposed=True,
    not_weights=(".attn.bias", ".masked_bias"),
)

_GGUF = {
    "embedding": "token_embd",
    "positions": "position_embd",
    "attention_norm": "blk.{}.attn_norm",
    "query": "blk.{}.attn_q",
    "key": "blk.{}.attn_k",
    "value": "blk.{}.attn_v",
    "query_norm": "blk.{}.attn_q_norm",
    "key_norm": "blk.{}.attn_k_norm",
    "output": "blk.{}.attn_output",
    "output_norm": "blk.{}.post_attention_norm",
    "mlp_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
    "down_norm": "blk.{}.post_ffw_norm",
    "final_norm": "output_norm",
    "head": "output",
}


def gguf_naming(architecture: str) -> Naming:
    """llama.cpp's converter has already transposed GPT-2's matrices and added the 1 to Gemma's norms."""
    stacked = dict.fromkeys(_ATTENTION, "blk.{}.attn_qkv") | dict.fromkeys(_GATED, "blk.{}.ffn_up")
    return Naming(
        _GGUF | stacked if architecture in ("phi3", "gpt2") else _GGUF,
        prefixes=("",),
        paired=architecture in ("llama", "granite", "smollm3"),
        not_weights=("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"),  # now in the config
    )
