"""A `tokenizer.model`, or `vocab.json` and `merges.txt`, restated as the `tokenizer.json` that transformers builds."""

import base64
import json
import re
from collections.abc import Container
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.base.files import read_json, read_text
from tokenglass.checkpoints.sentencepiece import SentencePieceModel, read_sentencepiece
from tokenglass.checkpoints.sources import Source
from tokenglass.checkpoints.tokenizer_config import CLASS_TOKENS, GENERIC, AddedToken, TokenizerConfig, add_tokens
from tokenglass.text.tokenizer import Tokenizer

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4  # SentencePiece's types of token, which GGUF took over
LONGEST_MERGED = 256  # characters

CONTRACTION, LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def word_pattern(digits: str) -> str:
    """How Qwen and Llama 3 split text into words. `digits` repeats a digit, such as {1,3}."""
    return rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"


def isolating(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replacing_text(old: str, new: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def splits(token: str, known: Container[str]) -> list[tuple[str, str]]:
    """Every way to cut a token into two known ones. To SentencePiece, each is a merge."""
    cuts = range(1, len(token)) if len(token) <= LONGEST_MERGED else ()
    return [(token[:cut], token[cut:]) for cut in cuts if token[:cut] in known and token[cut:] in known]


def sentencepiece_decoder(dummy_space: bool) -> dict[str, Any]:
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if dummy_space else []
    return {
        "type": "Sequence",
        "decoders": [replacing_text("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *strip],
    }


def post_processor(*around: tuple[str | None, int | None]) -> dict[str, Any]:
    """Put BOS before a raw text and EOS after it. Each is a spelling, or None to leave it out, and an id."""
    given = zip(("bos", "eos"), around, strict=True)
    special = {name: {"id": name, "ids": [n], "tokens": [spelled]} for name, (spelled, n) in given if spelled}
    order = [("SpecialToken", "bos"), ("Sequence", "A"), ("SpecialToken", "eos")]
    single = [{kind: {"id": name, "type_id": 0}} for kind, name in order if name in ("A", *special)]
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": special}


def _metaspace(scheme: str) -> dict[str, Any]:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}


def _byte_level(source: Source, kind: str, config: TokenizerConfig) -> dict[str, Any]:
    vocabulary = read_json(source.fetch("vocab.json"))
    if not all(type(n) is int for n in vocabulary.values()):
        raise ModelError(f"The vocab.json of {source.name} does not map tokens to ids. Get a fresh copy.")
    lines = re.split("\r?\n", read_text(source.fetch("merges.txt")))
    merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
    is_qwen, spaced = kind == "Qwen2Tokenizer", config.prefix_space(kind) == "always"
    bytewise = {"type": "ByteLevel", "add_prefix_space": spaced, "trim_offsets": False, "use_regex": not is_qwen}
    steps = [isolating(word_pattern("")), bytewise] if is_qwen else [bytewise]
    return {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": bytewise,
    }


def _word_piece(source: Source, config: TokenizerConfig) -> Tokenizer:
    """BERT's vocab.txt: a token on each line."""
    tokens = re.split("\r?\n", read_text(source.fetch("vocab.txt")).removesuffix("\n").removesuffix("\r"))
    named, ids = {key: token.content for key, token in config.named.items()}, {t: n for n, t in enumerate(tokens)}
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "unk_token": named.get("unk_token")}
    rules = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    data: dict[str, Any] = {
        "model": {"type": "WordPiece", "vocab": ids, **pieces},
        "normalizer": {"type": "BertNormalizer", **rules} | config.bert_rules,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
    ids, around = add_tokens(data, config.added_tokens()), (named.get("cls_token"), named.get("sep_token"))
    data["post_processor"] = post_processor(*((spelled, ids.get(spelled or "")) for spelled in around))
    return Tokenizer(json.dumps(data), f"The vocabulary of {source.name}")


def _by_class(model: SentencePieceModel, kind: str, config: TokenizerConfig) -> dict[str, Any]:
    """Llama's and Gemma's classes take the tokens alone from the file, and merge in the order of their ids."""
    ids = {token: n for n, token in enumerate(model.tokens)}
    merges = [pair for token in ids for pair in splits(token, ids)]
    bpe = {"type": "BPE", "vocab": ids, "merges": merges, "fuse_unk": True, "byte_fallback": True}
    if kind == "GemmaTokenizer":
        bpe["unk_token"] = model.special["unk_token"]
        return {"model": bpe, "normalizer": replacing_text(" ", "▁"), "decoder": sentencepiece_decoder(False)}
    scheme = config.prefix_space(kind)
    return {"model": bpe, "pre_tokenizer": _metaspace(scheme), "decoder": sentencepiece_decoder(scheme != "never")}


def _by_file(model: SentencePieceModel, config: TokenizerConfig) -> dict[str, Any]:
    """The generic class follows the file's own rules. A token that the config numbers takes that id's place."""
    tokens, legacy, unknown = list(model.tokens), config.settings.get("legacy", True), model.special["unk_token"]
    for n, token in config.numbered.items():
        if not model.is_unigram and n in range(len(tokens)) and token.content not in tokens:
            tokens[n] = token.content
    whole = sorted((t for t, kind in zip(tokens, model.types, strict=True) if kind == USER_DEFINED), key=len)[::-1]
    core: dict[str, Any] = {"byte_fallback": model.byte_fallback}
    if model.is_unigram:
        core |= {"type": "Unigram", "vocab": list(zip(tokens, model.scores, strict=True))}
        core["unk_id"] = tokens.index(unknown)
    else:
        scores = {t: score for t, score, kind in zip(tokens, model.scores, model.types, strict=True) if kind == NORMAL}
        merges = [pair for token in sorted(scores, key=lambda token: -scores[token]) for pair in splits(token, scores)]
        core |= {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}
        core |= {"unk_token": unknown, "fuse_unk": True, "ignore_merges": bool(whole)}
    normalizers, steps = [], []
    if model.charsmap:
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(model.charsmap).decode()})
    if model.remove_extra_whitespaces:
        normalizers += [replacing_text(r"\A +| +\z", "", "Regex"), replacing_text(" {2,}", " ", "Regex")]
    normalizers.append(replacing_text(" ", "▁"))
    if model.add_dummy_prefix:
        normalizers += [replacing_text(r"\A▁", "▁▁", "Regex")] if legacy else []
        steps.append(_metaspace("always" if legacy else "first"))
    if whole:
        steps.append(isolating("|".join(map(re.escape, whole))))
    return {
        "model": core,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": sentencepiece_decoder(model.add_dummy_prefix),
    }


def _sentencepiece(source: Source, kind: str, config: TokenizerConfig) -> tuple[dict[str, Any], TokenizerConfig]:
    model = read_sentencepiece(source.fetch("tokenizer.model"))
    matched = (CONTROL,) if kind == GENERIC else (CONTROL, USER_DEFINED)
    own = [AddedToken(t, n == CONTROL, False) for t, n in zip(model.tokens, model.types, strict=True) if n in matched]
    config = config.with_defaults(CLASS_TOKENS.get(kind, model.special))
    if kind == GENERIC and model.add_dummy_prefix:  # or a token would match only after a space
        config = config.unnormalized()
    data = _by_file(model, config) if kind == GENERIC else _by_class(model, kind, config)
    add_tokens(data, own if config.unnamed is None else ())
    return data, config


def converted(source: Source, config: TokenizerConfig, family: Any) -> tuple[Tokenizer, TokenizerConfig] | None:
    """Build the tokenizer of a folder that has no tokenizer.json. The config returned has its class's defaults."""
    kind, has_merges = config.tokenizer_class(family), source.has("vocab.json") and source.has("merges.txt")
    if source.has("tokenizer.model") and kind in (GENERIC, "LlamaTokenizer", "GemmaTokenizer"):
        data, config = _sentencepiece(source, kind, config)
    elif has_merges and kind in (GENERIC, "GPT2Tokenizer", "Qwen2Tokenizer"):
        config = config.with_defaults(CLASS_TOKENS.get(kind, {}))
        data = _byte_level(source, kind, config)
    elif source.has("vocab.txt") and kind in ("BertTokenizer", "DistilBertTokenizer"):
        config = config.with_defaults({f"{n}_token": f"[{n.upper()}]" for n in ("unk", "sep", "pad", "cls", "mask")})
        return _word_piece(source, config), config
    elif has_merges or any(map(source.has, ("tokenizer.model", "vocab.txt", "sentencepiece.bpe.model"))):
        raise ModelError(
            f"{source.name} has no tokenizer.json, and its {kind!r:.80} cannot be built from the files that it has. "
            "Load the tokenizer in transformers and save it again to make one."
        )
    else:
        return None
    ids, named = add_tokens(data, config.added_tokens()), {key: token.content for key, token in config.named.items()}
    around = (named.get(key) if config.settings.get(f"add_{key}") else None for key in ("bos_token", "eos_token"))
    data["post_processor"] = post_processor(*((spelled, ids.get(spelled or "")) for spelled in around))
    return Tokenizer(json.dumps(data), f"The vocabulary of {source.name}"), config
