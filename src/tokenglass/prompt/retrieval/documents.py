"""Files and folders as named parts of a prompt."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tokenglass.base.errors import InputError
from tokenglass.base.files import TEXT_LIMIT, read_text
from tokenglass.base.notices import announce
from tokenglass.base.validate import SURROGATE
from tokenglass.base.wording import some_of
from tokenglass.runs.record import Document

SUFFIXES = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")  # of the files that are taken from a folder
MOST_FILES, MOST_ENTRIES = 10_000, 200_000


def _path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":  # which would be the current folder
        raise InputError(f"{path!r:.80} is not the path of a document. Give that of a text file.")
    return Path(path)


def read_document(path: str | os.PathLike[str]) -> Document:
    """A text file under its file name. A byte-order mark is dropped; nothing else changes, line ends included."""
    file = _path(path).absolute()
    if SURROGATE.search(str(file)):
        raise InputError(f"The path {str(file)!a} is not valid Unicode, so it cannot be recorded. Rename it.")
    return Document(file.name, read_text(Path(path)), str(file) if file.is_file() else None)  # a pipe has no origin


def _walk(folder: Path) -> Iterator[Path]:
    """Every file and link that is not hidden. A link is never followed: it could lead anywhere."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    seen = 0
    for root, folders, files in os.walk(folder, onerror=refuse):
        if (seen := seen + len(folders) + len(files)) > MOST_ENTRIES:
            raise InputError(f"The folder {folder} has more than {MOST_ENTRIES:,} entries. Give a smaller one.")
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(root, name) for name in files if not name.startswith("."))
        yield from (Path(root, name) for name in folders if Path(root, name).is_symlink())


def _named_files(path: Path) -> list[tuple[str, Path]]:
    """List a file by its name, or the text files of a folder by their paths inside it."""
    if not path.is_dir():
        return [(path.name, path)]
    found = {file.relative_to(path).as_posix(): file for file in _walk(path)}
    texts = {name for name, f in found.items() if f.suffix.lower() in SUFFIXES and f.is_file() and not f.is_symlink()}
    if not texts:
        raise InputError(f"The folder {path} holds no file that ends in {', '.join(SUFFIXES)}. Name the files instead.")
    if others := sorted(found.keys() - texts):
        announce(f"Passed over in {path}, as links or as neither text nor Markdown by name: {some_of(others, 3)}.")
    return [(name, found[name]) for name in sorted(texts)]


def read_documents(paths: Sequence[str | os.PathLike[str]]) -> list[Document]:
    """Text files, and the text and Markdown files of folders. Files that share a name go under their paths."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [file for path in given for file in _named_files(_path(path))]
    if len(files) > MOST_FILES:
        raise InputError(f"{len(files):,} documents are more than the limit of {MOST_FILES:,}. Give fewer.")
    for path, times in Counter(path for _, path in files).items():
        if times > 1:
            raise InputError(f"The document {path} is given {times} times. Give it once.")
    names = Counter(name for name, _ in files)
    documents, left = [], TEXT_LIMIT
    for name, path in files:
        document = read_document(path)
        if (left := left - len(document.text)) < 0:
            raise InputError(f"The documents are longer than the limit of {TEXT_LIMIT:,} characters. Give fewer.")
        documents.append(replace(document, name=name if names[name] == 1 else path.as_posix()))
    return documents
