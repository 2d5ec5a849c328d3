"""The models whose GGUF files, as llama.cpp's converter wrote them, are kept in `samples`.

`benchmarks/against_converter.py` converts them again. They are narrow, with coarse weights, so that they pack well.
"""

from pathlib import Path

import families
import torch

SAMPLE = Path(__file__).parent / "samples/converted.tar.xz"
NARROW = {"hidden_size": 24, "intermediate_size": 16, "moe_intermediate_size": 8, "shared_intermediate_size": 16}
SECTIONS = {"rope_parameters": {"rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}}
CASES = {  # a family, and what differs from its usual test model
    "lfm2": ("lfm2", {"conv_bias": False}),
    "lfm3": ("lfm3", {}),
    "lfm3_vl": ("lfm3", {"wrapped": True}),
    "qwen3_5": ("qwen3_5_text", SECTIONS | {"wrapped": True, "linear_key_head_dim": 12}),
    "qwen3_5_moe": ("qwen3_5_moe_text", SECTIONS | {"wrapped": True, "shared_expert_intermediate_size": 16}),
    "qwen3_moe": ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": []}),
    "qwen3_yarn": ("qwen3", {"use_sliding_window": False, "rope_scaling": families.YARN}),
    "gemma4": ("gemma4_text", {"wrapped": True}),
    "gemma4_experts": ("gemma4_text", families.GEMMA4_EXPERTS | {"wrapped": True, "moe_intermediate_size": 8}),
    "gemma4_unified": ("gemma4_unified_text", {"wrapped": True}),
    "gpt_oss": ("gpt_oss", {"swiglu_limit": 7.0, "intermediate_size": 8}),
    "ministral3": ("ministral3", {"wrapped": True}),
    "granite4": ("granitemoehybrid", {}),
}


def build(name):
    kind, changes = CASES[name]
    narrow = {key: size for key, size in NARROW.items() if key in families.SHAPE | families.FAMILIES[kind]}
    model = families.build(kind, **narrow | changes)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.round(parameter * 8) / 8)
    return model
