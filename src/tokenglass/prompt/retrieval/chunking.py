"""Cutting a document into passages that know their lines, and finding a passage in its file again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenglass.runs.record import Document, hash_of_text
from tokenglass.text.sentences import sentence_spans

_LINE_END = re.compile(r"\r\n|\n|\r")
_PARAGRAPH_END = re.compile(r"(?:\r\n|\n|\r(?!\n))[ \t]*(?:\r\n|\n|\r)")
_HEADING = re.compile(r"(?<=[\r\n])#{1,6} ")
_PIECE = re.compile(r"#\d+$")  # ends the name of a piece of one long line


def _inside_line(text: str, start: int, limit: int) -> int:
    window = text[start:limit]
    sentence = max((begin for begin, _ in sentence_spans(window)), default=0)
    return start + (sentence if 2 * sentence > len(window) else window.rfind(" ") + 1 or len(window))


def _end(text: str, start: int, size: int, mid_line: bool) -> int:
    """End a passage before a Markdown heading, or else after a paragraph, a line, a sentence or a word."""
    limit = min(start + size, len(text))
    limit += text[limit - 1 : limit + 1] == "\r\n"
    lines = [found.end() for found in _LINE_END.finditer(text, start, limit)]
    if not lines:
        return limit if limit == len(text) else _inside_line(text, start, limit)
    if mid_line:
        return lines[0]
    if heading := _HEADING.search(text, start + size // 4 + 1, limit):
        return heading.start()
    if limit == len(text):
        return limit
    paragraphs = [found.end() for found in _PARAGRAPH_END.finditer(text, start + size // 4, limit)]
    return (paragraphs or lines)[-1]


def _place(name: str, first: int, last: int) -> str:
    return f"{name}:{first}" if first == last else f"{name}:{first}-{last}"


def split_passages(document: Document, size: int) -> Iterator[Document]:
    """Passages of about `size` characters at most, whose texts join up to the document's. A short one stays whole.

    A passage is whole lines, as in `guide.md:12-30`, or a piece of one long line, as in `guide.md:31#2`.
    """
    text, start, line, piece = document.text, 0, document.lines[0] if document.lines else 1, 0
    if len(text) <= size:
        yield document
        return
    whole = hash_of_text(text)
    while start < len(text):
        end = _end(text, start, size, piece > 0)
        ended = text[end - 1] in "\r\n"
        last = line + len(_LINE_END.findall(text, start, end)) - ended
        piece += piece > 0 or not (ended or end == len(text))
        name = _place(document.name, line, last) + (f"#{piece}" if piece else "")
        yield replace(document, name=name, text=text[start:end], lines=(line, last), within=(whole, start))
        start, line, piece = end, last + ended, 0 if ended else piece


def stretch_name(document: Document, passages: Sequence[Document]) -> str:
    """Name a run of neighbouring passages."""
    first, last = passages[0], passages[-1]
    if first is last or not (first.lines and last.lines):
        return first.name
    if sum(len(passage.text) for passage in passages) == len(document.text):
        return document.name
    begin, end = (found[0] if (found := _PIECE.search(p.name)) else "" for p in (first, last))
    return f"{document.name}:{first.lines[0]}{begin}-{last.lines[1]}{end}"


def text_now(document: Document, file_text: str) -> str:
    """What a file holds today where this document came from. It is the document's text if nothing changed there."""
    if document.lines is None:
        return file_text
    starts = [0, *(found.end() for found in _LINE_END.finditer(file_text)), len(file_text)]
    first, last = (starts[max(0, min(n, len(starts) - 1))] for n in (document.lines[0] - 1, document.lines[1]))
    there = file_text[first:last]
    return document.text if _PIECE.search(document.name) and document.text in there else there
