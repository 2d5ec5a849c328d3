"""Tokenizing a long text in slices. At one go, the library takes hundreds of bytes for each byte of it."""

import re
from collections.abc import Callable, Iterator

from tokenglass.base.errors import InputError
from tokenglass.base.validate import require_unicode
from tokenglass.server.options import LONGEST_UNBROKEN
from tokenglass.text.tokenizer import Tokenizer

SLICE, MARGIN = 1 << 14, 256  # characters
_WORD_END = re.compile(r"\w\W")


def ids_in_slices(
    tokenizer: Tokenizer, text: str, add_special: bool, check: Callable[[], object]
) -> Iterator[list[int]]:
    """Yield lists that join to the ids of the whole text. `check` may raise, to end the work.

    A cut falls at the end of a word, and only if what follows it leaves the tokens before it as they are. Each slice
    is encoded after a margin of the text before it, since a tokenizer may add a space at the start of a text.
    """
    require_unicode(text)

    def word_end(after: int) -> int:
        return found.start() + 1 if (found := _WORD_END.search(text, after)) else len(text)

    def ids(start: int, stop: int) -> list[int]:
        check()
        if len(stretch := text[start:stop]) > SLICE and len(stretch.encode()) > LONGEST_UNBROKEN:
            raise InputError(
                f"From character {start:,}, the text has no end of a word for about {LONGEST_UNBROKEN >> 10} KiB, "
                "which is too much to tokenize at once. Send it in parts."
            )
        return tokenizer.encode(stretch).ids

    before, after = _added_around(tokenizer, text[: word_end(0)][:SLICE]) if add_special else ([], [])
    yield before
    start, skipped, margin = 0, 0, word_end(SLICE)
    while (cut := word_end(margin + MARGIN)) < len(text):
        whole, lead = ids(start, cut), ids(margin, cut)
        if ids(margin, word_end(cut + MARGIN))[: len(lead)] == lead:
            yield whole[skipped:]
            start, skipped, margin = margin, len(lead), word_end(cut + SLICE)
        else:
            margin = cut
    yield ids(start, len(text))[skipped:]
    yield after


def _added_around(tokenizer: Tokenizer, sample: str) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer's rule puts before and after any text."""
    bare, full = (tokenizer.encode(sample, add_special=added).ids for added in (False, True))
    place = next(n for n in range(len(full) + 1) if full[n : n + len(bare)] == bare)
    return full[:place], full[place + len(bare) :]
