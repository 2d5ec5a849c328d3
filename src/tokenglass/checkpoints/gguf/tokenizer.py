"""A GGUF file's vocabulary, restated as a `tokenizer.json`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import ModelError
from tokenglass.base.wording import listed
from tokenglass.checkpoints import vocabularies
from tokenglass.checkpoints.family_templates import family_template
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.hashes import cached_text, hash_of
from tokenglass.checkpoints.templates import with_bos, with_tool_template
from tokenglass.checkpoints.vocabularies import (
    CONTRACTION,
    CONTROL,
    LEAD,
    LONGEST_MERGED,
    NORMAL,
    SPACES,
    UNKNOWN,
    USER_DEFINED,
    isolating,
    post_processor,
    replacing_text,
    sentencepiece_decoder,
    splits,
    word_pattern,
)
from tokenglass.text.tokenizer import Tokenizer

LLAMA3_TURN_END = 128009  # by which Ollama knows the older Llama 3 files, which name no pre-tokenizer
CACHED_FROM = 10_000  # tokens; a smaller vocabulary is restated in no time

# llama.cpp ends a run at a token with any of these spellings. The first lot are control tokens whatever their type.
TURN_ENDS = frozenset({"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"})
ENDS = TURN_ENDS | {"<eos>", "<|end_of_text|>", "<\uff5cend▁of▁sentence\uff5c>", "<end_of_utterance>", "<turn|>"}
ENDS |= {"<|tool_response>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]"}
# Here these count only as control tokens, since they are also plain text: to Gemma and Qwen, </s> is a tag of HTML.
CONTROL_ENDS = {"</s>", "[e~[", "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>"}
CONTROL_ENDS |= {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}
KEEP_SPACE = ("<unk>", "<s>", "<|endoftext|>")  # Phi-3's other added tokens take in the spaces that follow

# The file names its way of splitting words and does not store it. These are the models' own patterns.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _cased_words(ending: str, digits: str) -> str:
    words = f"{LEAD}{_UPPER}*{_LOWER}+{ending}|{LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"


DIGITS_APART = ("smollm", "refact", "starcoder")  # ... and then split as GPT-2 does
_LLAMA3 = "llama-bpe", "llama3", "llama-v3", "lfm2"
WHOLE_WORDS = (*_LLAMA3, "tekken")  # a word in the vocabulary skips the merges; BOS is added
PATTERNS = {
    **dict.fromkeys(("gpt-2", *DIGITS_APART)),
    **dict.fromkeys((*_LLAMA3, "smaug-bpe", "dbrx"), word_pattern("{1,3}")),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), word_pattern("")),
    "qwen35": rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",
    "gpt-4o": _cased_words(f"{CONTRACTION}?", "{1,3}"),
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
    eos_token_ids: list[int] = []  # Ollama's
    eot_token_id: int | None = None
    eom_token_id: int | None = None
    fim_pad_token_id: int | None = None
    fim_rep_token_id: int | None = None
    fim_sep_token_id: int | None = None
    unknown_token_id: int | None = None
    padding_token_id: int | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    add_space_prefix: bool = True
    nfc: bool = msgspec.field(default=False, name="normalizer.nfc")

    def spelling(self, token: int | None) -> str | None:
        return self.tokens[token] if token is not None and 0 <= token < len(self.tokens) else None

    @property
    def adds_bos(self) -> bool:
        if self.model == "gemma4":  # its first files say otherwise, and llama.cpp overrules them too
            return True
        return self.model == "llama" or self.pre in WHOLE_WORDS if self.add_bos_token is None else self.add_bos_token


def read_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    keys = {k.removeprefix("tokenizer.ggml."): v for k, v in metadata.items() if k.startswith("tokenizer.ggml.")}
    try:
        vocabulary = msgspec.convert(keys, Vocabulary)
    except msgspec.ValidationError as error:
        raise ModelError(f"The GGUF file's tokenizer is incomplete ({error}). Download it again.") from None
    if {len(vocabulary.token_type), len(vocabulary.scores)} - {0, len(vocabulary.tokens)}:
        raise ModelError("The GGUF file's tokens, types and scores differ in number. Download it again.")
    vocabulary.token_type = vocabulary.token_type or [NORMAL] * len(vocabulary.tokens)
    if vocabulary.pre in ("", "default") and vocabulary.spelling(LLAMA3_TURN_END) == "<|eot_id|>":
        vocabulary.pre = "llama-bpe"
    return vocabulary


def _compact(merges: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """Write each merge as "a b" if that loses nothing: the library reads those in half the time that pairs take."""
    joined = list(map(" ".join, merges))
    return joined if all(m.count(" ") == 1 and not m.startswith("#version") for m in joined) else merges


def _byte_level(v: Vocabulary) -> dict[str, Any]:
    if v.pre not in PATTERNS:
        raise ModelError(
            f"The GGUF file's pre-tokenizer {v.pre!r:.80} is not supported. Use one with: {', '.join(PATTERNS)}."
        )
    pattern, bytewise = PATTERNS[v.pre], {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps: list[dict[str, Any]] = [{"type": "Digits", "individual_digits": True}] if v.pre in DIGITS_APART else []
    if pattern:
        steps.append(isolating(pattern))
    return {
        "model": {"merges": _compact([merge.split(" ") for merge in v.merges]), "ignore_merges": v.pre in WHOLE_WORDS},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, bytewise | {"use_regex": not pattern}]},
        "decoder": bytewise,
        **({"normalizer": {"type": "NFC"}} if v.nfc else {}),
    }


def _gemma4(v: Vocabulary) -> dict[str, Any]:
    """BPE on characters, with SentencePiece's mark for a space and its tokens for bytes."""
    return {
        "model": {"merges": _compact([merge.split(" ") for merge in v.merges]), "byte_fallback": True},
        "normalizer": replacing_text(" ", "▁"),
        "decoder": sentencepiece_decoder(False),
    }


def _sentencepiece(v: Vocabulary) -> dict[str, Any]:
    """Restate SentencePiece as BPE. It joins neighbours by best score, so any cut of a token into two is a merge."""
    known = {token: n for n, token in enumerate(v.tokens) if v.token_type[n] == NORMAL and len(token) <= LONGEST_MERGED}
    scores = v.scores or [0.0] * len(v.tokens)
    best_first = sorted(known, key=lambda token: (-scores[known[token]], -len(token)))
    merges = [pair for token in best_first for pair in splits(token, known)[::-1]]
    prefix = [{"type": "Prepend", "prepend": "▁"}] if v.add_space_prefix else []
    return {
        "model": {"merges": _compact(merges), "byte_fallback": True, "unk_token": v.spelling(v.unknown_token_id or 0)},
        "normalizer": {"type": "Sequence", "normalizers": [*prefix, replacing_text(" ", "▁")]},
        "decoder": sentencepiece_decoder(v.add_space_prefix),
    }


MODELS = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4}


def _ends(v: Vocabulary, spellings: frozenset[str]) -> set[int]:
    stated = {n for n in (v.eos_token_id, v.eot_token_id, v.eom_token_id) if n is not None and v.spelling(n)}
    return stated | {n for n, token in enumerate(v.tokens) if token in spellings}


def end_ids_of(v: Vocabulary) -> frozenset[int]:
    infill = (v.fim_pad_token_id, v.fim_rep_token_id, v.fim_sep_token_id)
    ends = _ends(v, ENDS) | {n for n in (*infill, *v.eos_token_ids) if n is not None and v.spelling(n)}
    ends |= {n for n, token in enumerate(v.tokens) if token in CONTROL_ENDS and v.token_type[n] == CONTROL}
    spelled = {v.tokens[n] for n in ends}
    goes_on = spelled >= {"<|return|>", "<|call|>"} or spelled >= {"<|calls|>", "<|flush|>"}  # after <|end|>, to answer
    return frozenset(n for n in ends if not (goes_on and v.tokens[n] == "<|end|>"))


def _restated(v: Vocabulary, eats_space: bool) -> str:
    """Return the vocabulary's hash, a space, and its tokenizer.json."""
    parts = MODELS[v.model](v)
    ids, ends = {token: n for n, token in enumerate(v.tokens)}, _ends(v, TURN_ENDS)
    added = [
        {"id": n, "content": token, "special": v.token_type[n] != USER_DEFINED or n in ends, "normalized": False}
        | {"single_word": False, "lstrip": False, "rstrip": eats_space and token not in KEEP_SPACE}
        for token, n in ids.items()
        if token and (v.token_type[n] in (UNKNOWN, CONTROL, USER_DEFINED) or n in ends)
    ]
    around = (v.bos_token_id if v.adds_bos else None, v.eos_token_id if v.add_eos_token else None)
    parts |= {"model": {"type": "BPE", "vocab": ids, **parts["model"]}, "added_tokens": added}
    parts["post_processor"] = post_processor(*((v.spelling(n), n) for n in around))
    keys = [v.model, v.pre, v.tokens, v.token_type, v.scores, v.merges, v.add_bos_token, v.add_space_prefix]
    return f"{hash_of(keys)} {json.dumps(parts)}"


def _tokenizer(v: Vocabulary, eats_space: bool) -> Tokenizer:
    if len(v.tokens) < CACHED_FROM:
        restated = _restated(v, eats_space)
    else:  # the key covers the code that restates it too
        code = [Path(file).read_bytes() for file in (__file__, vocabularies.__file__)]
        key = hashlib.sha256(msgspec.msgpack.encode([v, eats_space, code])).hexdigest()
        restated = cached_text(f"vocabularies/{key}", lambda: _restated(v, eats_space))
    digest, _, source = restated.partition(" ")
    tokenizer = Tokenizer(source, "The GGUF file's vocabulary")
    tokenizer.hash = digest
    return tokenizer


def language_of(v: Vocabulary, metadata: Mapping[str, Any]) -> Language:
    if v.model not in MODELS:
        known = listed([*MODELS], "or")
        raise ModelError(f"The GGUF file's tokenizer {v.model!r:.80} is not supported. Use one with {known}.")
    tokenizer = _tokenizer(v, v.model == "llama" and metadata.get("general.architecture") == "phi3")
    named = {"bos": v.bos_token_id, "eos": v.eos_token_id, "unk": v.unknown_token_id, "pad": v.padding_token_id}
    special = {f"{name}_token": spelled for name, n in named.items() if (spelled := v.spelling(n))}
    given = (metadata.get(f"tokenizer.chat_template{name}") for name in ("", ".tool_use"))
    template = with_tool_template(*(text if isinstance(text, str) else None for text in given))
    template, notices = (template, ()) if template else family_template(tokenizer)
    if not (template and v.adds_bos and "bos_token" in special):
        return Language(tokenizer, template, special, notices)
    if tokenizer.encode(special["bos_token"]).ids != [v.bos_token_id]:
        notice = "The GGUF file asks for a BOS token that is not a control token, so none is added to a chat."
        return Language(tokenizer, template, special, (*notices, notice))
    return Language(tokenizer, with_bos(template, special), special, notices)
