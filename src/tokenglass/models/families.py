"""The model families. Each states how it differs from Llama; the defaults for absent keys are transformers'."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.models import names
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.rotary import read_rotary, rotary_settings

ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu"}
SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    naming: names.Naming = names.LLAMA


def _llama(config: Config, *, partial_rotary: bool = False) -> Architecture:
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, head_size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads, 4096)
    if heads % key_heads:
        raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads ({heads})")
    config.among("rope_interleaved", (False,), False)
    biased = ["query", "key", "value", "output"] * config.flag("attention_bias", False)
    biased += ["gate", "up", "down"] * config.flag("mlp_bias", False)
    layers, context = (
        config.count("num_hidden_layers", limit=LAYER_LIMIT),
        config.count("max_position_embeddings", 2048),
    )
    rotary = read_rotary(rotary_settings(config), head_size, partial=partial_rotary)
    return Architecture(
        vocabulary=config.count("vocab_size"),
        context=min(context, rotary.reach or context),
        width=width,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        inner_width=config.count("intermediate_size"),
        epsilon=config.number("rms_norm_eps", 1e-6),
        attention_scale=1 / math.sqrt(head_size),
        rotaries=(rotary,) * layers,
        windows=(None,) * layers,
        activation=ACTIVATIONS[config.among("hidden_act", ACTIVATIONS, "silu")],
        tied=config.flag("tie_word_embeddings", False),
        biased=frozenset(biased),
    )


def _window(config: Config) -> int | None:
    return None if config.get("sliding_window") is None else config.count("sliding_window")


def _sliding(config: Config, by_default: list[bool]) -> list[bool]:
    default = [SLIDING if slides else FULL for slides in by_default]
    return [kind == SLIDING for kind in config.per_layer("layer_types", (SLIDING, FULL), default)]


def _switched_windows(config: Config, by_default: list[bool]) -> tuple[int | None, ...]:
    window = _window(config) if config.flag("use_sliding_window", False) else None
    return tuple(window if slides else None for slides in _sliding(config, by_default))


def _mistral(config: Config, *, partial_rotary: bool = False) -> Architecture:
    a = _llama(config, partial_rotary=partial_rotary)
    return replace(a, windows=tuple(_window(config) if s else None for s in _sliding(config, [True] * a.layers)))


def _phi3(config: Config) -> Architecture:
    return _mistral(config, partial_rotary=True)


def _qwen(config: Config) -> Architecture:
    a, first = _llama(config), config.count("max_window_layers", 28, low=0)
    return replace(a, windows=_switched_windows(config, [layer >= first for layer in range(a.layers)]))


def _qwen2(config: Config) -> Architecture:
    return replace(_qwen(config), biased=frozenset({"query", "key", "value"}))


def _qwen3(config: Config) -> Architecture:
    return replace(_qwen(config), head_norms=True)


def _smollm3(config: Config) -> Architecture:
    a, interval = _llama(config), config.count("no_rope_layer_interval", 4)
    rotated = config.per_layer("no_rope_layers", (0, 1), [(layer + 1) % interval != 0 for layer in range(a.layers)])
    return replace(
        a,
        rotaries=tuple(a.rotaries[0] if rotates else None for rotates in rotated),  # despite the key's name, 1 rotates
        windows=_switched_windows(config, [not rotates for rotates in rotated]),
    )


def _granite(config: Config) -> Architecture:
    return replace(
        _llama(config),
        attention_scale=config.number("attention_multiplier", 1),
        embedding_scale=config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
    )


def _gemma3(config: Config) -> Architecture:
    for key in ("final_logit_softcapping", "attn_logit_softcapping"):
        config.among(key, (None,))
    config.among("use_bidirectional_attention", (False,), False)
    nested, scaling = config.section("rope_parameters"), config.section("rope_scaling").values
    full = {"rope_parameters": {**nested.section(FULL).values, **scaling}, "rope_scaling": None}
    local = {"rope_parameters": nested.get(SLIDING), "rope_theta": config.get("rope_local_base_freq")}
    a = _llama(Config({**config.values, **full, "hidden_act": config.get("hidden_activation")}))
    nearby, pattern = (
        read_rotary(rotary_settings(Config(local)), a.head_size),
        config.count("sliding_window_pattern", 6),
    )
    sliding = _sliding(config, [(layer + 1) % pattern != 0 for layer in range(a.layers)])
    return replace(
        a,
        rotaries=tuple(nearby if slides else a.rotaries[0] for slides in sliding),
        windows=tuple(_window(config) if slides else None for slides in sliding),
        attention_scale=1 / math.sqrt(config.number("query_pre_attn_scalar", 256)),
        embedding_scale=math.sqrt(a.width),
        head_norms=True,
        output_norms=True,
    )


def _gpt2(config: Config) -> Architecture:
    width, heads, layers = (
        config.count("n_embd", 768),
        config.count("n_head", 12),
        config.count("n_layer", 12, LAYER_LIMIT),
    )
    if width % heads:
        raise config.wrong("n_head", f"a divisor of n_embd ({width})")
    config.among("scale_attn_by_inverse_layer_idx", (False,), False)
    config.among("add_cross_attention", (False,), False)
    return Architecture(
        vocabulary=config.count("vocab_size", 50257),
        context=config.count("n_positions", 1024),
        width=width,
        heads=heads,
        key_heads=heads,
        head_size=width // heads,
        inner_width=config.count("n_inner", 4 * width),
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        attention_scale=1 / math.sqrt(width // heads) if config.flag("scale_attn_weights", True) else 1,
        rotaries=(None,) * layers,
        windows=(None,) * layers,
        activation=ACTIVATIONS[config.among("activation_function", ACTIVATIONS, "gelu_new")],
        tied=config.flag("tie_word_embeddings", True),
        learned_positions=True,
        gated=False,
        layer_norm=True,
        biased=frozenset(names.GPT2.names) - {"embedding", "positions", "head"},
    )


_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}
_GEMMA3 = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "rope_theta": 1e6,
    "sliding_window": 4096,
}
_SMOLLM3 = {"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": True}

FAMILIES = {
    "llama": Family(_llama),
    "mistral": Family(_mistral, {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}),
    "qwen2": Family(_qwen2, _QWEN),
    "qwen3": Family(_qwen3, _QWEN | {"head_dim": 128}),
    "smollm3": Family(_smollm3, _SMOLLM3),
    "granite": Family(_granite),
    "phi3": Family(_phi3, {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096}, names.PHI3),
    "gemma3": Family(_gemma3, _GEMMA3, names.GEMMA3),
    "gemma3_text": Family(_gemma3, _GEMMA3, names.GEMMA3),
    "gpt2": Family(_gpt2, naming=names.GPT2),
}


def identify(values: Mapping[str, Any], rotary: str | None = None) -> tuple[Family, Architecture]:
    """`rotary` picks the short or the long factors, in a model that has both."""
    config = Config(values)
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ModelError(f"The model family {kind!r:.80} is not supported. Use one of: {', '.join(FAMILIES)}.")
    config.among("quantization_config", (None,))
    family, text = FAMILIES[kind], config.section("text_config").values if kind == "gemma3" else {}
    return family, family.read(Config({**family.defaults, **values, **text, "rotary_factors": rotary}))
