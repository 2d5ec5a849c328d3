"""The tiny models whose digests pin the numerics. Run as a script, it prints the digest for each folder given."""

import json
import sys
from functools import partial
from pathlib import Path

import families
import tiny

import tokenglass as tg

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
    **{f"blocks-{kind}": partial(families.quantised, kind=kind) for kind in families.KINDS},
    "at-load-q8": lambda f: tiny.llama(f, hidden_size=96, intermediate_size=64, head_dim=16),
    "at-load-q4": lambda f: tiny.gpt2(f, n_embd=96),
    "cache-float16": tiny.llama,
    "adapter": tiny.with_adapter,
}
PINNED = json.loads((Path(__file__).parent / "samples/digests.json").read_text())
PROMPT = [n * 37 % tiny.TOKENS for n in range(75)]
SETTINGS = {
    "max_tokens": 24,
    "ignore_eos": True,
    "seed": 7,
    "temperature": 1.3,
    "top_k": 100,
    "top_p": 0.95,
    "min_p": 0.01,
    "repetition_penalty": 1.1,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.2,
    "logit_bias": {50: 1.5},
}


def load(path, **tuning):
    """A model's name says which choices it is loaded with."""
    choices = {
        "at-load-q8": {"quantize": "q8"},
        "at-load-q4": {"quantize": "q4"},
        "cache-float16": {"cache_type": "float16"},
        "adapter": {"adapter": path},
    }
    return tg.load(path, **choices.get(Path(path).name, {}), **tuning)


def fingerprint(run):
    """The digest, and the sampler's own numbers at the last step."""
    return f"{run.digest[:32]} {run.steps[-1].logprob.hex()} {run.steps[-1].interval[1].hex()}"


if __name__ == "__main__":
    print(json.dumps({Path(f).name: fingerprint(load(f).complete(PROMPT, **SETTINGS)) for f in sys.argv[1:]}))
