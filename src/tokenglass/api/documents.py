"""Files as named parts of a prompt."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenglass.errors import InputError
from tokenglass.files import TEXT_LIMIT, read_text
from tokenglass.runs.record import Document


def read_document(path: str | os.PathLike[str]) -> Document:
    """A text file under its file name. A byte-order mark is dropped; nothing else changes, line ends included."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r:.80} is not a path. Give the path of a text file.")
    file = Path(path).absolute()
    if any("\ud800" <= character <= "\udfff" for character in str(file)):
        raise InputError(f"The path {str(file)!a} is not valid Unicode, so it cannot be recorded. Rename it.")
    return Document(file.name, read_text(Path(path)), str(file) if file.is_file() else None)  # a pipe has no origin


def read_documents(paths: Sequence[Path]) -> list[Document]:
    """Files that share a name go under their paths, so that every part has a name of its own."""
    for path, times in Counter(paths).items():
        if times > 1:
            raise InputError(f"The document {path} is given {times} times. Give it once.")
    names = Counter(path.name for path in paths)
    documents, left = [], TEXT_LIMIT
    for path in paths:
        document = read_document(path)
        if (left := left - len(document.text)) < 0:
            raise InputError(f"The documents are longer than the limit of {TEXT_LIMIT:,} characters. Give fewer.")
        documents.append(document if names[path.name] == 1 else replace(document, name=path.as_posix()))
    return documents
