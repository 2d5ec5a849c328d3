"""The tiny models whose digests pin the numerics. Run as a script, it prints the digest for each folder given."""

import json
import sys
from pathlib import Path

import tiny

import tokenglass as tg

LLAMA3 = {"rope_type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3["original_max_position_embeddings"] = 16
MODELS = {
    "llama-bfloat16": tiny.llama,
    "llama-float16": lambda f: tiny.llama(f, dtype="float16", attention_bias=True, mlp_bias=True, rope_scaling=LLAMA3),
    "llama-float32": lambda f: tiny.llama(f, dtype="float32", tie_word_embeddings=False),
    "gpt2-float32": tiny.gpt2,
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


def fingerprint(run):
    """The digest, and the sampler's own numbers at the last step."""
    return f"{run.digest[:32]} {run.steps[-1].logprob.hex()} {run.steps[-1].interval[1].hex()}"


if __name__ == "__main__":
    print(json.dumps({Path(f).name: fingerprint(tg.load(f).complete(PROMPT, **SETTINGS)) for f in sys.argv[1:]}))
