"""A model whose next-token probabilities are written out in a JSON file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import tokenizers

from tokenglass.base.errors import ModelError
from tokenglass.base.files import TEXT_LIMIT, read_json
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.elementary import log
from tokenglass.kernels.pages import PageShape
from tokenglass.models.config import SIZE_LIMIT
from tokenglass.models.network import Logits
from tokenglass.text.pieces import BYTE_SYMBOLS, BYTE_TOKEN
from tokenglass.text.tokenizer import Tokenizer

FORMAT = 1
SUM_TOLERANCE = 0.011  # three times 0.33 will do


class Rule(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    next: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
    after: str = ""
    contains: str | list[str] = ""


class TableFile(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    vocabulary: list[Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]]
    rules: list[Rule]
    end: str | None = None
    control: list[str] = []
    chat_template: str | None = None
    context: Annotated[int, msgspec.Meta(ge=1, le=SIZE_LIMIT)] = 4096
    description: str = ""


def _bytes(text: str) -> bytes:
    """Encode text, with `<0xC3>` standing for one byte, so that a token can hold part of a character."""
    return b"".join(bytes.fromhex(part) if n % 2 else part.encode() for n, part in enumerate(BYTE_TOKEN.split(text)))


def read_table(path: Path) -> TableFile:
    def wrong(cause: str) -> ModelError:
        return ModelError(f"{path} is not a usable table model: {cause}.")

    data = read_json(path, TEXT_LIMIT)
    if "rules" not in data:
        raise wrong("it has no rules. For any other model, give its folder")
    if data.get("format") != FORMAT:
        raise wrong(f'this release reads "format": {FORMAT}. Set that, or upgrade tokenglass for a newer file')
    try:
        table = msgspec.convert(data, TableFile)
        pieces = {_bytes(token) for token in table.vocabulary}
        msgspec.json.encode(table)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise wrong(f"{error}. Mend that entry") from None
    if len(pieces) < len(table.vocabulary):
        raise wrong("its vocabulary holds a token twice. Remove one")
    named = [*table.control, *filter(None, [table.end]), *(token for rule in table.rules for token in rule.next)]
    if unknown := sorted(set(named) - set(table.vocabulary)):
        raise wrong(f"it uses {unknown[0]!r}. Add that to its vocabulary")
    for number, rule in enumerate(table.rules, 1):
        if abs((total := math.fsum(rule.next.values())) - 1) > SUM_TOLERANCE:
            raise wrong(f"the probabilities of rule {number} add up to {total:g}. Make them add up to 1")
    return table


def table_language(table: TableFile) -> Language:
    """Build a tokenizer that uses the fewest tokens. Single bytes follow the vocabulary, so any prompt encodes."""
    controls = [token for token in table.vocabulary if token == table.end or token in table.control]
    spelled = (t if t in controls else "".join(BYTE_SYMBOLS[b] for b in _bytes(t)) for t in table.vocabulary)
    scores = {piece: -1e6 if t in controls else -1.0 for piece, t in zip(spelled, table.vocabulary, strict=True)}
    scores |= {symbol: -1.0 for _, symbol in sorted(BYTE_SYMBOLS.items()) if symbol not in scores}
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(list(scores.items())))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(controls)
    tokenizer = Tokenizer(backend.to_str())
    tokenizer.hash = hash_of([table.vocabulary, controls])  # the library's way of writing it may change
    return Language(tokenizer, table.chat_template, {"eos_token": table.end} if table.end else {})


class Table:
    """The table model: the first rule that matches the context gives the logits. If none does, nothing can follow."""

    def __init__(self, table: TableFile, tokenizer: Tokenizer, *, context: int, capacity: int, slots: int) -> None:
        self.vocabulary, self.context, self.capacity = len(tokenizer.ids), context, capacity
        self.page_shape = PageShape((), slots)
        self._tokenizer = tokenizer
        ids = {token: n for n, token in enumerate(table.vocabulary)}
        self._rules = [
            (
                _bytes(rule.after),
                [_bytes(text) for text in ([rule.contains] if isinstance(rule.contains, str) else rule.contains)],
                {ids[token]: log(probability) for token, probability in rule.next.items()},
            )
            for rule in table.rules
        ]

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        contexts = [feed.ids[: last + 1] for feed in feeds for last in range(feed.stop - feed.wanted, feed.stop)]
        logits = np.full((len(contexts), self.vocabulary), -np.inf, np.float32)
        for row, ids in zip(logits, contexts, strict=True):
            text = b"".join(map(self._tokenizer.piece, ids))
            for after, contains, logprobs in self._rules:
                if text.endswith(after) and all(part in text for part in contains):
                    row[list(logprobs)] = list(logprobs.values())
                    break
        return logits
