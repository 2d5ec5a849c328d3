"""How a model of `pinned` is run. Run as a script, which needs no torch, it prints the digest for each folder given."""

import json
import sys
from pathlib import Path

import tiny

import tokenglass as tg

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
        "experts-at-load-q4": {"quantize": "q4"},
        "cache-float16": {"cache_type": "float16"},
        "activations-bfloat16": {"activations": "bfloat16"},
        "experts-activations-bfloat16": {"activations": "bfloat16"},
        "adapter": {"adapter": path},
    }
    return tg.load(path, **choices.get(Path(path).name, {}), **tuning)


def fingerprint(run):
    """The digest, and the sampler's own numbers at the last step."""
    return f"{run.digest[:32]} {run.steps[-1].logprob.hex()} {run.steps[-1].interval[1].hex()}"


def fingerprints(paths):
    return {Path(path).name: fingerprint(load(path).complete(PROMPT, **SETTINGS)) for path in paths}


if __name__ == "__main__":
    print(json.dumps(fingerprints(sys.argv[1:])))
