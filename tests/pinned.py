"""The tiny models whose digests pin the numerics."""

from functools import partial
from pathlib import Path

import families
import tiny

FLOAT_MODELS = {
    "llama-bfloat16": tiny.llama,
    "llama-float16": lambda f: tiny.llama(
        f, dtype="float16", attention_bias=True, mlp_bias=True, rope_scaling=families.LLAMA3
    ),
    "llama-float32": lambda f: tiny.llama(f, dtype="float32", tie_word_embeddings=False),
    "gpt2-float32": tiny.gpt2,
}
MODELS = FLOAT_MODELS | {
    **{f"family-{kind}": partial(families.family, kind) for kind in families.FAMILIES},
    "gemma4-experts": partial(families.family, "gemma4_text", **families.GEMMA4_EXPERTS),
    "experts-at-load-q4": partial(families.family, "qwen3_5_moe_text", **families.WHOLE_BLOCKS),
    **{f"blocks-{kind}": partial(families.quantised, kind=kind) for kind in families.KINDS},
    "at-load-q8": lambda f: tiny.llama(f, hidden_size=96, intermediate_size=64, head_dim=16),
    "at-load-q4": lambda f: tiny.gpt2(f, n_embd=96),
    "cache-float16": tiny.llama,
    "activations-bfloat16": partial(tiny.llama, intermediate_size=150),
    "experts-activations-bfloat16": lambda f: families.save(families.build("qwen3_moe").bfloat16(), f),
    "adapter": tiny.with_adapter,
}


def save_all(root):
    """Write every model into the folder `root`. Returns the path of each, by its name."""
    return {name: make(Path(root, name).absolute()) for name, make in MODELS.items()}
