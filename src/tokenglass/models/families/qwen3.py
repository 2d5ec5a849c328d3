"""Qwen3: Qwen2 with norms on the query and key heads in place of its biases, and with or without experts."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import EACH_EXPERT, Family, gguf_naming, naming
from tokenglass.models.families.gguf import EXPERT_KEYS, Gguf, Restating
from tokenglass.models.families.llama import read_experts
from tokenglass.models.families.qwen2 import QWEN2, read_windowed


def _read(config: Config) -> Architecture:
    return read_windowed(config).with_attention(normed=repeat(("query", "key")))


def _read_moe(config: Config) -> Architecture:
    a = _read(Config({**config.values, "max_window_layers": 0, "layer_types": None}))  # a window is on in all layers
    experts = replace(read_experts(config), softmax_over="chosen" if config.flag("norm_topk_prob", False) else "all")
    dense, step = config.get("mlp_only_layers", []), config.count("decoder_sparse_step", 1)
    if not isinstance(dense, list):
        raise config.wrong("mlp_only_layers", "a list of layers")
    return a.with_layers(mlp=[old.mlp if n in dense or (n + 1) % step else experts for n, old in enumerate(a.layers)])


def _restate_moe(r: Restating) -> None:
    routed = [f"blk.{n}.ffn_gate_inp.weight" in r.tensors for n, _ in enumerate(r.each_layer("block_count", None))]
    r.config.update(norm_topk_prob=True, mlp_only_layers=[n for n, has in enumerate(routed) if not has])


_MOE_DEFAULTS = {"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
QWEN3 = Family(_read, Gguf("qwen3", gguf_naming()), {**QWEN2.defaults, "head_dim": 128})
QWEN3_MOE = Family(
    _read_moe,
    Gguf("qwen3moe", gguf_naming(), EXPERT_KEYS, _restate_moe),
    {**QWEN2.defaults, **_MOE_DEFAULTS},
    naming(alternatives=(EACH_EXPERT,)),
)
