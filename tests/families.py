"""A small random model of each family, saved by transformers, and the same model as a GGUF file."""

import json

import gguf
import numpy as np
import tiny
import torch
import transformers
from safetensors.numpy import load_file

from tokenglass.kernels.blocks import BLOCKS

SHAPE = {
    "vocab_size": tiny.TOKENS,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 400,
    "rms_norm_eps": 1e-3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 9.0]}
WINDOWED = {"use_sliding_window": True, "sliding_window": 9}
DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 10}
DELTA_NET |= {"linear_value_head_dim": 12, "head_dim": 16, "full_attention_interval": 3}
GEMMA4 = {"sliding_window": 9, "head_dim": 12, "global_head_dim": 16, "final_logit_softcapping": 4.0}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
LAYER_EMBEDDING = {"hidden_size_per_layer_input": 10, "vocab_size_per_layer_input": tiny.TOKENS}
EXPERTS = {"num_experts": 7, "moe_intermediate_size": 24}
GEMMA4_EXPERTS = EXPERTS | {"enable_moe_block": True, "top_k_experts": 3}
WHOLE_BLOCKS = {"hidden_size": 64, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
WHOLE_BLOCKS |= {"linear_value_head_dim": 16}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 50.0,
    "factor": 5.0,
    "original_max_position_embeddings": 20,
    "beta_fast": 2.0,
}
GRANITE = {"embedding_multiplier": 3.0, "logits_scaling": 1.7, "residual_multiplier": 0.4, "attention_multiplier": 0.2}
GRANITE4 = {"layer_types": ["attention"] * 4, "num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_heads": 2}
FAMILIES = {
    "llama": {"rope_scaling": LLAMA3},
    "mistral": {"sliding_window": 9, "head_dim": 12},
    "qwen2": WINDOWED | {"max_window_layers": 2},
    "qwen3": WINDOWED | {"max_window_layers": 3, "head_dim": 12, "attention_bias": True},
    "smollm3": WINDOWED,
    "granite": GRANITE,
    "phi3": {
        "rope_scaling": LONGROPE,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 120,
        "sliding_window": 9,
    },
    "gemma3_text": {
        "sliding_window": 9,
        "sliding_window_pattern": 2,
        "head_dim": 12,
        "query_pre_attn_scalar": 20,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "lfm2": {"full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 8, "norm_eps": 1e-3},
    "lfm3": {
        "layer_types": ["conv", "sliding_attention", "full_attention", "conv"],
        "sliding_window": 9,
        "head_dim": 12,
        "norm_eps": 1e-3,
    },
    "qwen3_5_text": DELTA_NET,
    "gemma4_text": GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, **LAYER_EMBEDDING},
    "gemma4_unified_text": GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "qwen3_moe": EXPERTS | {"num_experts_per_tok": 3, "mlp_only_layers": [1], "head_dim": 12},
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | {"num_experts_per_tok": 3, "shared_expert_intermediate_size": 40},
    "gpt_oss": {
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "intermediate_size": 24,
        "head_dim": 12,
        "sliding_window": 9,
        "swiglu_limit": 1.5,
        "rope_scaling": YARN | {"truncate": False},
    },
    "ministral": {"sliding_window": 9, "head_dim": 12, "layer_types": ["full_attention", "sliding_attention"] * 2},
    "ministral3": {
        "head_dim": 12,
        "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3},
    },
    "granitemoehybrid": GRANITE | GRANITE4 | {"shared_intermediate_size": 56, "position_embedding_type": "rope"},
}
SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
VISION = {"vision_config": SMALL | {"num_key_value_heads": 1, "image_size": 8}}
QWEN_VISION = {"vision_config": SMALL | {"out_hidden_size": 8, "num_position_embeddings": 4}}
GEMMA4_MEDIA = {"vision_config": SMALL | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4}}
GEMMA4_MEDIA["audio_config"] = SMALL | {"subsampling_conv_channels": [4, 4], "output_proj_dims": 8}
UNIFIED_MEDIA = {"vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8}}
UNIFIED_MEDIA["audio_config"] = {"audio_embed_dim": 8}
WRAPPERS = {  # of each family that is published with other media: that model's type, and the rest of its config
    "gemma3_text": ("gemma3", VISION | {"mm_tokens_per_image": 4}),
    "gemma4_text": ("gemma4", GEMMA4_MEDIA),
    "gemma4_unified_text": ("gemma4_unified", UNIFIED_MEDIA),
    "qwen3_5_text": ("qwen3_5", QWEN_VISION),
    "qwen3_5_moe_text": ("qwen3_5_moe", QWEN_VISION),
    "lfm2": ("lfm2_vl", VISION | {"projector_hidden_size": 8}),
    "lfm3": ("lfm3_vl", VISION | {"projector_hidden_size": 8}),
    "mistral": ("mistral3", VISION),
    "ministral3": ("mistral3", VISION),
}


def randomise(model):
    """Draw every weight. Those that multiply the state centre on 1, unless the family adds that itself."""
    adds_one = model.config.model_type.startswith(("gemma3", "qwen3_5"))
    scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    with torch.no_grad():
        for name, parameter in [*model.named_parameters(), *scalars]:
            centre = ("norm" in name and not adds_one) or name.endswith(("scalar", "scale", "linear_attn.norm.weight"))
            parameter.copy_(torch.tensor(tiny.numbers(name, *parameter.shape, scale=0.35) + centre))
    return model


def save(model, folder):
    model.save_pretrained(folder)
    tiny.byte_tokenizer().save(str(folder / "tokenizer.json"))
    tiny.write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": tiny.CHATML})
    return folder


def build(kind, *, wrapped=False, **changes):
    """Return transformers' model, alone or inside the one that also reads other media."""
    values = json.loads(json.dumps(SHAPE | FAMILIES[kind] | changes))
    if wrapped:
        wrapper, media = json.loads(json.dumps(WRAPPERS[kind]))
        config = transformers.AutoConfig.for_model(wrapper, text_config=values | {"model_type": kind}, **media)
    else:
        config = transformers.AutoConfig.for_model(kind, **values)
    auto = transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    return randomise(auto.from_config(config, attn_implementation="eager")).eval()


def family(kind, folder, **changes):
    return save(build(kind, **changes), folder)


def write_gguf(path, architecture, keys, tensors, *, pre="gpt-2", **options):
    """`keys` go under the architecture, but for the tokenizer's. A tensor is floats, or a block type and its bytes."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    vocabulary = tiny.byte_tokenizer().get_vocab()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3] * 3 + [1] * (tiny.TOKENS - 3))
    writer.add_token_merges([" ".join(pair) for pair in tiny.MERGES])
    writer.add_eos_token_id(2)
    writer.add_chat_template(tiny.CHATML)
    for key, value in (item for item in keys.items() if item[1] is not None):
        name = key if key.startswith("tokenizer.") else f"{architecture}.{key}"
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        kind, data = tensor if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_gguf(folder, architecture, keys=None, extra=None, **options):
    """Named by the gguf package's own table, with rows in pairs where llama.cpp's converter puts them so."""
    c = json.loads((folder / "config.json").read_text())
    known = {name: arch for arch, name in gguf.MODEL_ARCH_NAMES.items()}
    names, tensors = gguf.get_tensor_name_map(known[architecture], c["num_hidden_layers"]), dict(extra or {})
    head_size = c.get("head_dim") or c["hidden_size"] // c["num_attention_heads"]
    for name, values in load_file(folder / "model.safetensors").items():
        if architecture in ("llama", "granite", "smollm3") and ("q_proj" in name or "k_proj" in name):
            order = np.arange(len(values)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()
            values = values[order]
        if architecture == "gemma3" and "norm" in name:
            values = values + 1
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    rotary = c["rope_parameters"].get("full_attention", c["rope_parameters"])
    shared = {
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "feed_forward_length": c["intermediate_size"],
        "block_count": c["num_hidden_layers"],
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": c["rms_norm_eps"],
        "rope.freq_base": float(rotary["rope_theta"]),
    }
    return write_gguf(folder / "model.gguf", architecture, shared | (keys or {}), tensors, **options)


def quantised(path, kind, **keys):
    """A one-layer Llama of random blocks."""
    width, shapes = 256, {"token_embd": tiny.TOKENS, "blk.0.attn_k": 64, "blk.0.attn_v": 64}
    shapes |= {f"blk.0.{name}": width for name in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down")}
    tensors = {f"{name}.weight": (kind, tiny.random_blocks(name, kind, rows, width)) for name, rows in shapes.items()}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{name}.weight"] = tiny.numbers(name, width, scale=0.1) + np.float32(0.4)
    shape = {"context_length": 400, "embedding_length": width, "feed_forward_length": width, "block_count": 1}
    shape |= {"attention.head_count": 8, "attention.head_count_kv": 2}
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_gguf(path, "llama", shape | keys, tensors)


KINDS = list(BLOCKS)
