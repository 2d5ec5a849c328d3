"""Making a tokenizer of words or of merged bytes, or taking one that exists."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tokenizers

from tokenglass.api.names import load_language
from tokenglass.base.errors import InputError
from tokenglass.base.files import JSON_LIMIT, read_text
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.sources import local_path
from tokenglass.text.pieces import BYTE_SYMBOLS
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.train.encoding import BARE, blocks, byte_level, chunks_of, word_level

BOS, EOS, UNKNOWN = "<bos>", "<eos>", "<unk>"
SPECIAL = {"bos_token": BOS, "eos_token": EOS, "unk_token": UNKNOWN}
VOCAB_SIZE, LARGEST_VOCABULARY = 1024, 1 << 22
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}:\n{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
_CONTROL = re.compile(f"{BOS}|{EOS}|{UNKNOWN}")
_ENDLESS = re.compile(r"(\S{2048}|\s{2048})")  # the library's work grows with the square of a word's length
Pair = tuple[str, str]


def _language(backend: tokenizers.Tokenizer, special: dict[str, str]) -> Language:
    backend.add_special_tokens(list(special.values()))
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        f"{BOS} $A", special_tokens=[(BOS, backend.token_to_id(BOS))]
    )
    return Language(Tokenizer(backend.to_str(pretty=True)), None, special)


def learn_merges(texts: Sequence[str], vocab_size: int) -> list[Pair]:
    """Return the merges in order. Learning ends early once no pair occurs twice."""
    room = whole("vocab_size", vocab_size, 258, LARGEST_VOCABULARY) - 2
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = byte_level()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=room, min_frequency=2, show_progress=False, initial_alphabet=list(BYTE_SYMBOLS.values())
    )
    pieces = (piece for text in texts for block in blocks(text) for piece in _CONTROL.split(block))
    backend.train_from_iterator((part for piece in pieces for part in _ENDLESS.split(piece)), trainer)
    return [(left, right) for left, right in json.loads(backend.to_str())["model"]["merges"]]


def bpe_language(merges: Sequence[Pair]) -> Language:
    """Build a tokenizer whose ids are the bytes' values, then the merges in order, then BOS and EOS."""
    tokens = dict.fromkeys([*(BYTE_SYMBOLS[byte] for byte in range(256)), *map("".join, merges)])
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, list(merges)))
    backend.pre_tokenizer, backend.decoder = byte_level(), tokenizers.decoders.ByteLevel()
    return _language(backend, {"bos_token": BOS, "eos_token": EOS})


def word_language(texts: Sequence[str], vocab_size: int | None) -> Language:
    """Build a tokenizer of words, the most frequent first. Any other word is `<unk>`."""
    room = whole("vocab_size", LARGEST_VOCABULARY if vocab_size is None else vocab_size, 4, LARGEST_VOCABULARY) - 3
    chunks, rule, words = chunks_of(texts, BARE), word_level(), Counter[str]()
    for chunk, times in zip(chunks.distinct, np.bincount(chunks.order).tolist(), strict=True):
        if chunk.isascii() and chunk.isalnum():  # most are, and the library would take ten times as long to say so
            words["▁" + chunk] += times
        else:
            for word, _ in rule.pre_tokenize_str(_CONTROL.sub(" ", chunk)):
                words[word] += times
    if len(words) > room:
        announce(f"The text has {len(words):,} different words. All but the {room:,} most frequent become {UNKNOWN}.")
    tokens = [BOS, EOS, UNKNOWN, *(word for word, _ in words.most_common(room))]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: n for n, token in enumerate(tokens)}, UNKNOWN))
    backend.pre_tokenizer, backend.decoder = rule, tokenizers.decoders.Metaspace()
    return _language(backend, dict(SPECIAL))


def _existing(name: str) -> Language:
    path = local_path(name)
    if not path or not path.is_file() or path.suffix.lower() != ".json":
        return load_language(name)
    if path.name == "tokenizer.json" and (path.parent / "tokenizer_config.json").is_file():
        return load_language(path.parent)
    tokenizer = Tokenizer(read_text(path, JSON_LIMIT), name)
    return Language(tokenizer, None, {role: token for role, token in SPECIAL.items() if token in tokenizer.controls})


def choose_language(choice: str | os.PathLike[str], texts: Sequence[str], vocab_size: int | None) -> Language:
    """Learn a tokenizer from the texts for `words` and `bpe`, or else load the tokenizer or model named."""
    if choice == "words":
        return word_language(texts, vocab_size)
    if choice == "bpe":
        return bpe_language(learn_merges(texts, VOCAB_SIZE if vocab_size is None else vocab_size))
    if vocab_size is not None:
        raise InputError("A tokenizer that exists has its vocabulary already. Leave --vocab-size out.")
    return replace(_existing(os.fspath(choice)), template=None)  # a template is of use to a model that has learned it
