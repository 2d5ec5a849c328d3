"""Reading users' text and JSON files, however their editor saved them."""

import codecs
import json
from pathlib import Path
from typing import Any, BinaryIO

from tokenglass.base.errors import InputError

TEXT_LIMIT = 16 << 20
JSON_LIMIT = 256 << 20

_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {b"%PDF-1.": "a PDF", b"%PDF-2.": "a PDF", b"PK\x03\x04": "a Word, Excel or other ZIP file"}


def decode(data: bytes, name: str) -> str:
    """UTF-8, or whatever a byte-order mark says. The mark is dropped; nothing else changes."""
    for opening, kind in _NOT_TEXT.items():
        if data.startswith(opening):
            raise InputError(f"{name} is {kind}, not plain text. Save its text as UTF-8.")
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if error.reason in ("truncated data", "unexpected end of data") and encoding != "utf-8-sig":
            raise InputError(f"{name} is cut off in the middle of a character. Get a fresh copy.") from None
        shown = encoding.removesuffix("-sig").upper()
        kind = " It looks binary." if shown == "UTF-8" and b"\0" in data else ""
        raise InputError(f"{name} is not {shown} text (see byte {error.start}).{kind} Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{name} holds NUL bytes: it is binary, or UTF-16 with no byte-order mark. Save it as UTF-8.")
    return text


def read_stream(stream: BinaryIO, name: str, limit: int = TEXT_LIMIT) -> str:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name} is larger than the limit of {limit >> 20} MiB. Use a smaller one.")
    return decode(data, name)


def read_text(path: Path, limit: int = TEXT_LIMIT) -> str:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path), limit)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_json(text: str, name: str) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        cause = "more than one JSON value, or text after it" if error.msg == "Extra data" else error.msg
        where = f"{cause.removesuffix(' at')}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{name} is cut off or not valid JSON ({where}). Mend it or get a fresh copy.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} nests too deeply or holds an absurd number. Get a fresh copy.") from None
    if not isinstance(data, dict):
        raise InputError(f"{name} must hold one JSON object, in braces.")
    return data


def read_json(path: Path, limit: int = JSON_LIMIT) -> dict[str, Any]:
    return parse_json(read_text(path, limit), str(path))
