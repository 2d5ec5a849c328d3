"""Splitting a text into sentences, by punctuation and line ends alone, and aligning those of two texts."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

# A full stop ends nothing before a lower-case letter or a digit (e.g. this, no. 5), or after the number of a list.
_END = re.compile(r"""(?<!^\d)(?<!^\d\d)[.!?…]["')\]”»]*\s+(?![\sa-z\d])|[\u3002\uff01\uff1f]\s*|\n\s*""", re.MULTILINE)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Return spans that cover the text, each a sentence and the white space after it."""
    start = len(text) - len(text.lstrip())
    ends = [match.end() for match in _END.finditer(text, start) if match.end() < len(text)]
    return list(zip([0, *ends], [*ends, len(text)], strict=True)) if text.strip() else []


def sentences(text: str) -> list[str]:
    """Split a text into sentences that join to it again."""
    return [text[start:end] for start, end in sentence_spans(text)] or list(filter(None, [text]))


def aligned(
    a: Sequence[str], b: Sequence[str], *, autojunk: bool = True
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Yield the stretches of two lists side by side, in order. The two of a pair are equal where nothing changed."""
    for _, a_start, a_stop, b_start, b_stop in SequenceMatcher(None, a, b, autojunk).get_opcodes():
        yield a[a_start:a_stop], b[b_start:b_stop]
