"""`train bpe`: from the 256 bytes up, join the most frequent pair of neighbours, again and again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import RenderableType

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.base.wording import counted
from tokenglass.display.drawing import one_line, sections, table, title, token_text
from tokenglass.display.report import Report
from tokenglass.inspect.arguments import MOST_LISTED
from tokenglass.text.pieces import Piece
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.train.corpus import AnyPath, Files, read_corpus
from tokenglass.train.curve import PROVENANCE
from tokenglass.train.encoding import Encoder, Ids
from tokenglass.train.output import Output, write_json, write_language
from tokenglass.train.provenance import Data, Provenance
from tokenglass.train.vocabularies import VOCAB_SIZE, Pair, bpe_language, learn_merges

LAST_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Merge:
    id: int
    left: Piece
    right: Piece
    token: Piece
    times: int  # each makes the text one token shorter
    tokens_after: int


@dataclass(frozen=True, repr=False)
class TrainedBpe(Report):
    folder: str
    vocabulary: int
    bytes: int
    tokens: int
    bytes_per_token: float
    merges: tuple[Merge, ...]
    top: int

    def __rich__(self) -> RenderableType:
        rows = table(">merge", "left", "right", "token", ">id", ">times", ">tokens after", ">bytes a token")
        for n, m in enumerate(self.merges):
            if n < self.top or n >= len(self.merges) - LAST_SHOWN:
                numbers = str(m.id), f"{m.times:,}", f"{m.tokens_after:,}", f"{self.bytes / m.tokens_after:.2f}"
                rows.add_row(f"{n + 1:,}", *map(token_text, (m.left, m.right, m.token)), *numbers)
            elif n == self.top:
                rows.add_row("…")
        saved = one_line(str(Path(self.folder, "tokenizer.json")))
        return sections(
            rows if self.merges else None,
            title(f"{self.bytes:,} bytes become {self.tokens:,} tokens: {self.bytes_per_token:.2f} bytes a token."),
            f"Saved {saved}: 256 bytes, {counted(len(self.merges), 'merge')}, <bos> and <eos>.",
        )


def _merges(pairs: Sequence[Pair], tokenizer: Tokenizer, ids: Ids) -> Iterator[Merge]:
    """Yield the merges with their counts: one for each of its tokens that is left, or that a later merge used up."""
    triples = [[tokenizer.id_of(token) or 0 for token in (left, right, left + right)] for left, right in pairs]
    made = np.bincount(ids, minlength=len(tokenizer.ids)).tolist()
    earliest = {token: n for n, (_, _, token) in reversed(list(enumerate(triples)))}
    times = [0] * len(triples)
    for token, n in sorted(earliest.items(), reverse=True):
        times[n] = made[token]
        for part in triples[n][:2]:
            made[part] += made[token]
    tokens = len(ids) + sum(times)
    for triple, used in zip(triples, times, strict=True):
        left, right, joined = (tokenizer.token(n) for n in triple)
        yield Merge(triple[2], left, right, joined, used, tokens := tokens - used)


def train_bpe(
    files: Files, out: AnyPath, *, vocab_size: int = VOCAB_SIZE, top: int = 20, force: bool = False
) -> TrainedBpe:
    """Learn a byte-level BPE tokenizer and save it as tokenizer.json in the folder `out`. `top` merges are printed."""
    top, folder = whole("top", top, 0, MOST_LISTED), Path(out)
    if folder.suffix.lower() == ".json" and folder.name != "tokenizer.json":
        raise InputError(
            f"The tokenizer is saved as tokenizer.json in a folder. Give one, such as {folder.with_suffix('')}."
        )
    output = Output.claim(folder.parent if folder.name == "tokenizer.json" else folder, force)
    corpus = read_corpus(files)
    output.protect(corpus.names)
    texts = corpus.prose()
    pairs = learn_merges(texts, vocab_size)
    language = bpe_language(pairs)
    if (vocabulary := len(language.tokenizer.ids)) < vocab_size:
        if not pairs:
            raise InputError(f"{corpus.name} is too short: no pair of bytes occurs twice in it. Give more text.")
        announce(f"No pair is left that occurs twice, so the vocabulary has {vocabulary:,} tokens, not {vocab_size:,}.")
    ids, size = Encoder(language).encode(texts).ids, sum(len(text.encode()) for text in texts)
    with output.draft() as draft:
        write_language(draft, language)
        write_json(
            draft / PROVENANCE, Provenance(kind="bpe", data=Data.of(corpus), settings={"vocab_size": vocab_size})
        )
    merges = tuple(_merges(pairs, language.tokenizer, ids))
    return TrainedBpe(str(output.folder), vocabulary, size, len(ids), size / len(ids), merges, top)
