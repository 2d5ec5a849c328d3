"""How well a model predicts text that it has not learned from."""

import math
from dataclasses import dataclass

import numpy as np

from tokenglass.base.errors import InputError
from tokenglass.train.corpus import Corpus
from tokenglass.train.encoding import Encoder, Ids


@dataclass(frozen=True)
class HeldOut:
    tokens: int
    unknown: int  # words that the tokenizer does not have
    loss: float | None  # in nats a token. None: the model rules a token out, so it is infinite
    bits_per_byte: float | None  # None too where the tokens do not spell the text exactly, as words do not

    def __str__(self) -> str:
        if self.loss is None:
            return "the model gives some of it no chance at all; --smoothing interpolate or kneser-ney mends that"
        unknown = f", {self.unknown:,} of them unknown words" if self.unknown else ""
        bits = "" if self.bits_per_byte is None else f"; {self.bits_per_byte:.3f} bits a byte"
        return f"loss {self.loss:.4f} over {self.tokens:,} tokens{unknown}{bits}"


def require_held_out(tokens: int, corpus: Corpus) -> None:
    if not tokens:
        raise InputError(f"{corpus.name} is too short to hold any of it out. Give more text, or --held-out 0.")


def held_out_result(total_loss: float, targets: Ids, encoder: Encoder) -> HeldOut:
    spelling, size = encoder.tokenizer.spelling, encoder.bytes_of(targets)
    exact = spelling.byte_level or spelling.byte_fallback
    unknown = None if exact else encoder.tokenizer.id_of(encoder.language.special_tokens.get("unk_token", ""))
    loss = total_loss / len(targets) if math.isfinite(total_loss) else None
    bits = total_loss / math.log(2) / size if loss is not None and exact and size else None
    return HeldOut(len(targets), int(np.count_nonzero(targets == unknown)), loss, bits)
