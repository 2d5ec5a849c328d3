"""The settings that a model's `generation_config.json` states."""

from collections.abc import Mapping
from typing import Any

NAMES = {name: name for name in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")}
NAMES["max_new_tokens"] = "max_tokens"

# Keys that change the answer in transformers and have no stage here, each with the value that leaves it off.
UNSUPPORTED = {
    "num_beams": 1,
    "typical_p": 1,
    "no_repeat_ngram_size": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "stop_strings": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}


def stated_settings(generation_config: Mapping[str, Any]) -> dict[str, Any]:
    stated = {ours: generation_config[theirs] for theirs, ours in NAMES.items() if theirs in generation_config}
    return stated | {"temperature": 0} if generation_config.get("do_sample") is False else stated


def unapplied_settings(generation_config: Mapping[str, Any]) -> list[str]:
    return [key for key, off in UNSUPPORTED.items() if generation_config.get(key) not in (None, off)]
