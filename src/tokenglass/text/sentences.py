"""Cutting a text into sentences, by punctuation and line ends alone."""

import re

# A full stop ends nothing before a lower-case letter or a digit (e.g. this, no. 5), or after the number of a list.
_END = re.compile(r"""(?<!^\d)(?<!^\d\d)[.!?…]["')\]”»]*\s+(?![\sa-z\d])|[\u3002\uff01\uff1f]\s*|\n\s*""", re.MULTILINE)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The spans cover the text. Each holds a sentence and the white space after it."""
    opening = len(text) - len(text.lstrip())
    ends = [match.end() for match in _END.finditer(text, opening) if match.end() < len(text)]
    return list(zip([0, *ends], [*ends, len(text)], strict=True)) if text.strip() else []
