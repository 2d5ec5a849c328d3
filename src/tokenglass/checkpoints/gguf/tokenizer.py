"""A GGUF file's vocabulary, restated as a `tokenizer.json`."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.text.tokenizer import Tokenizer

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
END_SPELLINGS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>")
KEEP_SPACE = ("<unk>", "<s>", "<|endoftext|>")  # Phi-3's other added tokens take in the spaces that follow

# The file names its way of splitting words and does not store it. These are the models' own patterns.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _words(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


DIGITS_APART = ("smollm", "refact", "starcoder")  # ... and then split as GPT-2 does
WHOLE_WORDS = ("llama-bpe", "llama3", "llama-v3", "tekken")  # a word in the vocabulary skips the merges; BOS is added
PATTERNS = {
    **dict.fromkeys(("gpt-2", *DIGITS_APART)),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "smaug-bpe", "dbrx"), _words("{1,3}")),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _words("")),
    "gpt-4o": _cased_words(f"{_CONTRACTION}?", "{1,3}"),
    "tekken": _cased_words("", ""),
}


class Vocabulary(msgspec.Struct):
    """The keys under `tokenizer.ggml`."""

    model: str
    tokens: list[str]
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    pre: str = "default"
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None
    eom_token_id: int | None = None
    unknown_token_id: int | None = None
    padding_token_id: int | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    add_space_prefix: bool = True

    def spelling(self, token: int | None) -> str | None:
        return self.tokens[token] if token is not None and 0 <= token < len(self.tokens) else None


def read_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    keys = {k.removeprefix("tokenizer.ggml."): v for k, v in metadata.items() if k.startswith("tokenizer.ggml.")}
    try:
        vocabulary = msgspec.convert(keys, Vocabulary)
    except msgspec.ValidationError as error:
        raise ModelError(f"The GGUF file's tokenizer is incomplete ({error}). Download it again.") from None
    if {len(vocabulary.token_type), len(vocabulary.scores)} - {0, len(vocabulary.tokens)}:
        raise ModelError("The GGUF file's tokens, types and scores differ in number. Download it again.")
    vocabulary.token_type = vocabulary.token_type or [NORMAL] * len(vocabulary.tokens)
    return vocabulary


def _byte_level(v: Vocabulary) -> dict[str, Any]:
    if v.pre not in PATTERNS:
        raise ModelError(
            f"The GGUF file's pre-tokenizer {v.pre!r:.80} is not supported. Use one with: {', '.join(PATTERNS)}."
        )
    pattern, bytewise = PATTERNS[v.pre], {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps: list[dict[str, Any]] = [{"type": "Digits", "individual_digits": True}] if v.pre in DIGITS_APART else []
    if pattern:
        steps.append({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False})
    return {
        "model": {"merges": [merge.split(" ") for merge in v.merges], "ignore_merges": v.pre in WHOLE_WORDS},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, bytewise | {"use_regex": not pattern}]},
        "decoder": bytewise,
    }


def _sentencepiece(v: Vocabulary) -> dict[str, Any]:
    """Restate SentencePiece as BPE. It joins neighbours by best score, so any cut of a token into two is a merge."""
    known = {token: n for n, token in enumerate(v.tokens) if v.token_type[n] == NORMAL and len(token) <= 256}
    scores = v.scores or [0.0] * len(v.tokens)
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(known, key=lambda token: (-scores[known[token]], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in known and token[cut:] in known
    ]
    spaces, back = ({"type": "Replace", "pattern": {"String": old}, "content": new} for old, new in (" ▁", "▁ "))
    prefix = [{"type": "Prepend", "prepend": "▁"}] if v.add_space_prefix else []
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if v.add_space_prefix else []
    return {
        "model": {"merges": merges, "byte_fallback": True, "unk_token": v.spelling(v.unknown_token_id or 0)},
        "normalizer": {"type": "Sequence", "normalizers": [*prefix, spaces]},
        "decoder": {"type": "Sequence", "decoders": [back, {"type": "ByteFallback"}, {"type": "Fuse"}, *strip]},
    }


def _post_processor(v: Vocabulary) -> dict[str, Any]:
    add_bos = v.model == "llama" or v.pre in WHOLE_WORDS if v.add_bos_token is None else v.add_bos_token
    ids = {"bos": v.bos_token_id if add_bos else None, "eos": v.eos_token_id if v.add_eos_token else None}
    special = {name: {"id": name, "ids": [n], "tokens": [v.spelling(n)]} for name, n in ids.items() if v.spelling(n)}
    order = [("SpecialToken", "bos"), ("Sequence", "A"), ("SpecialToken", "eos")]
    single = [{kind: {"id": name, "type_id": 0}} for kind, name in order if name in ("A", *special)]
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": special}


def end_ids_of(v: Vocabulary) -> frozenset[int]:
    stated = [n for n in (v.eos_token_id, v.eot_token_id, v.eom_token_id) if n is not None and v.spelling(n)]
    return frozenset([*stated, *(n for n, token in enumerate(v.tokens) if token in END_SPELLINGS)])


def language_of(v: Vocabulary, metadata: Mapping[str, Any]) -> Language:
    if v.model not in ("gpt2", "llama"):
        raise ModelError(f"The GGUF file's tokenizer {v.model!r:.80} is not supported. Use one with gpt2 or llama.")
    parts = _byte_level(v) if v.model == "gpt2" else _sentencepiece(v)
    ids, ends = {token: n for n, token in enumerate(v.tokens)}, end_ids_of(v)
    eats_space = v.model == "llama" and metadata.get("general.architecture") == "phi3"
    added = [
        {"id": n, "content": token, "special": v.token_type[n] != USER_DEFINED or n in ends, "normalized": False}
        | {"single_word": False, "lstrip": False, "rstrip": eats_space and token not in KEEP_SPACE}
        for token, n in ids.items()
        if token and (v.token_type[n] in (UNKNOWN, CONTROL, USER_DEFINED) or n in ends)
    ]
    parts |= {"model": {"type": "BPE", "vocab": ids, **parts["model"]}, "added_tokens": added}
    tokenizer = Tokenizer(json.dumps(parts | {"post_processor": _post_processor(v)}), "The GGUF file's vocabulary")
    tokenizer.hash = hash_of(
        [v.model, v.pre, v.tokens, v.token_type, v.scores, v.merges, v.add_bos_token, v.add_space_prefix]
    )
    named = {"bos": v.bos_token_id, "eos": v.eos_token_id, "unk": v.unknown_token_id, "pad": v.padding_token_id}
    special = {f"{name}_token": spelled for name, n in named.items() if (spelled := v.spelling(n))}
    template = metadata.get("tokenizer.chat_template")
    return Language(tokenizer, template if template and isinstance(template, str) else None, special)
