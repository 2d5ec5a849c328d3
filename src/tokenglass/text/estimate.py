"""Counting tokens roughly, for an endpoint whose tokenizer cannot be seen."""

from functools import cache

import tokenizers

from tokenglass.text.tokenizer import Tokenizer


@cache
def estimating_tokenizer() -> Tokenizer:
    """Return a tokenizer in which a token is up to five letters, or any one other character."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    backend.normalizer = tokenizers.normalizers.Replace("\n\n", "\n" * 6)  # for a template's tokens between messages
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r" ?[A-Za-z]{1,5}| +|.|\n"), "isolated")
    return Tokenizer(backend.to_str())
