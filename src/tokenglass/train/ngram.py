"""`train ngram`: a model that is nothing but counts."""

import math
from dataclasses import dataclass
from typing import cast, get_args

import numpy as np
from rich.console import RenderableType

from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid, whole
from tokenglass.checkpoints.folder import WEIGHTS
from tokenglass.display.report import Report
from tokenglass.display.tables import facts
from tokenglass.models.ngram import HIGHEST_ORDER, Ngram, NgramConfig, Smoothing
from tokenglass.models.ngram_file import write_levels
from tokenglass.train.corpus import AnyPath, Corpus, Files, hold_out, read_corpus
from tokenglass.train.counting import count_levels, estimate_discounts
from tokenglass.train.curve import PROVENANCE, register
from tokenglass.train.encoding import Encoder
from tokenglass.train.measures import HeldOut, held_out_result, require_held_out
from tokenglass.train.output import Output, write_json, write_language
from tokenglass.train.provenance import Data, Provenance
from tokenglass.train.vocabularies import choose_language

MAX_TOKENS = 200  # the model's own default: in running text nothing else would end an answer


@dataclass(frozen=True, repr=False)
class TrainedNgram(Report):
    folder: str
    order: int
    smoothing: str
    vocabulary: int
    tokens: int
    ngrams: tuple[int, ...]  # how many different ones, by length
    data_hash: str
    held_out: HeldOut | None

    def __rich__(self) -> RenderableType:
        return facts(
            {
                "saved": self.folder,
                "model": f"counts of order {self.order}; smoothing: {self.smoothing}",
                "text": f"{self.tokens:,} tokens, from a vocabulary of {self.vocabulary:,}",
                "different": ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(self.ngrams, 1)),
                "held out": str(self.held_out or ""),
            }
        )


def _probability(model: Ngram, context: tuple[int, ...], token: int) -> float:
    """Return one entry of `model.probabilities`, without computing the whole row."""
    found, left = model.evidence(context)
    places = ((e, int(e.followers.searchsorted(token))) for e in found)
    shares = (e.offered * float(e.shares[n]) for e, n in places if n < len(e.followers) and e.followers[n] == token)
    return sum(shares) + model.even_share(left, token)


def _test(model: Ngram, encoder: Encoder, held: Corpus) -> HeldOut:
    encoded, losses = encoder.framed(held.texts, eos=held.lines), []
    for n in range(len(encoded.ends)):
        ids = encoded.text(n).tolist()
        for at in range(1, len(ids)):
            probability = _probability(model, model.context_at(ids, at), ids[at])
            losses.append(-math.log(probability) if probability else math.inf)
    require_held_out(len(losses), held)
    return held_out_result(math.fsum(losses), np.delete(encoded.ids, encoded.starts), encoder)


def train_ngram(
    files: Files,
    out: AnyPath,
    *,
    order: int = 3,
    smoothing: str = "none",
    tokenizer: AnyPath = "words",
    vocab_size: int | None = None,
    lines: bool = False,
    held_out: float = 0.0,
    force: bool = False,
) -> TrainedNgram:
    """Count what follows each `order - 1` tokens of the files, and save that as a model in the folder `out`."""
    order = whole("order", order, 1, HIGHEST_ORDER)
    if smoothing not in get_args(Smoothing):
        raise invalid("smoothing", smoothing, f"one of {', '.join(get_args(Smoothing))}")
    output, corpus = Output.claim(out, force), read_corpus(files, lines)
    output.protect(corpus.names)
    if corpus.chats:
        raise InputError(
            f"{corpus.name} holds conversations, and a count model learns plain text. Use train transformer."
        )
    kept, held = hold_out(corpus, held_out)
    encoder = Encoder(choose_language(tokenizer, kept.texts, vocab_size))
    encoded, width = encoder.framed(kept.texts), max(encoder.tokenizer.ids) + 1
    longest = int((encoded.ends - encoded.starts).max(initial=0)) - (encoder.bos is not None)
    if longest < max(order, 3):
        raise InputError(
            f"{corpus.name} is too short to count sequences of {order}. Give more text, or a lower --order."
        )
    levels = count_levels(encoded, order, width, encoder.bos, continuations=smoothing == "kneser-ney")
    config = NgramConfig(
        order=order,
        smoothing=cast(Smoothing, smoothing),
        vocab_size=width,
        bos_token_id=encoder.bos,
        eos_token_id=encoder.eos,
        lines=corpus.lines,
        discounts=estimate_discounts(levels) if smoothing == "kneser-ney" else (),
    )
    result, data = _test(Ngram(config, levels), encoder, held) if held_out else None, Data.of(corpus)
    settings = {"order": order, "smoothing": smoothing, "lines": lines, "held_out": held_out}
    with output.draft() as draft:
        write_language(draft, encoder.language)
        write_levels(draft / WEIGHTS, levels)
        write_json(draft / "config.json", config)
        write_json(draft / "generation_config.json", {"max_new_tokens": MAX_TOKENS})
        write_json(draft / PROVENANCE, Provenance(kind="ngram", data=data, settings=settings))
    register(output.folder)
    ngrams = tuple(int(np.count_nonzero(level.counts)) for level in levels)
    return TrainedNgram(str(output.folder), order, smoothing, width, len(encoded.ids), ngrams, data.hash, result)
