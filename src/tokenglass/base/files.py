"""Reading users' text, JSON and JSON Lines, and writing a file without ever leaving half of one."""

import codecs
import io
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from tokenglass.base.errors import InputError

TEXT_LIMIT = 16 << 20
JSON_LIMIT = 256 << 20
READER_WAIT = 5.0 if os.name == "nt" else 0.0  # seconds; Windows cannot replace a file that is open
_PLAIN_JSON = json.JSONDecoder()


def bad_line(name: object, line: int, cause: object) -> InputError:
    return InputError(f"{name}, line {line}: {cause}")


def _decoded(chunks: Iterator[bytes], name: str) -> Iterator[str]:
    """Decode UTF-8, UTF-16 or UTF-32. A byte-order mark is dropped, and nothing else changes."""
    first, line = next(chunks, b""), 1
    encoding = json.detect_encoding(first)
    remedy = "Save it as UTF-8. Of a PDF, Word or Excel file, save the text."
    try:
        for text in codecs.iterdecode(chain([first], chunks), encoding):
            if (nul := text.find("\0")) >= 0:
                raise bad_line(name, line + text.count("\n", 0, nul), f"It holds a NUL, as binary files do. {remedy}")
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        cause = f"This is not {encoding.removesuffix('-sig').upper()} text, or it is cut off."
        raise bad_line(name, line, f"{cause} {remedy}") from None


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_stream(stream: IO[bytes], name: str, limit: int = TEXT_LIMIT) -> str:
    if len(data := stream.read(limit + 1)) > limit:
        raise InputError(f"{name} is larger than the limit of {limit >> 20} MiB. Use a smaller one.")
    return "".join(_decoded(iter([data]), name))


def read_text(path: Path, limit: int = TEXT_LIMIT) -> str:
    with reading(path) as stream:
        return read_stream(stream, str(path), limit)


def read_lines(read: Callable[[int], bytes], name: str) -> Iterator[str]:
    """Yield each line with its LF, CR or CRLF, as soon as `read(size)` has given all of it."""
    rest, number = "", 0
    for text in _decoded(iter(lambda: read(1 << 20), b""), name):
        has_break = "\n" in text or "\r" in text or rest.endswith("\r")
        lines = io.StringIO(rest + text, newline="").readlines() if has_break else [rest + text]
        if len(lines[0]) > TEXT_LIMIT:
            raise bad_line(name, number + 1, f"It is longer than the limit of {TEXT_LIMIT:,} characters. Shorten it.")
        rest = "" if lines[-1].endswith("\n") else lines.pop()
        number += len(lines)
        yield from lines
    if rest:
        yield rest


def json_fault(error: Exception, subject: str = "It") -> str:
    """Say why a JSON decoder refused a text."""
    if isinstance(error, json.JSONDecodeError):
        cause = "more than one JSON value, or text after it" if error.msg == "Extra data" else error.msg
        line = f"line {error.lineno}, " if "\n" in error.doc else ""
        where = f"{cause.removesuffix(' at')}, {line}column {error.colno}"
        return f"{subject} is cut off or not valid JSON ({where}). Mend it or get a fresh copy."
    if isinstance(error, InputError):
        return str(error)
    return f"{subject} nests too deeply or holds an absurd number. Mend it or get a fresh copy."


def json_lines(
    lines: Iterable[str], name: object, decoder: json.JSONDecoder = _PLAIN_JSON
) -> Iterator[tuple[int, Any]]:
    """Yield the number and the JSON value of each line that is not blank."""
    for number, line in enumerate(lines, 1):
        if line := line.lstrip("\ufeff").rstrip():  # files that were joined keep their byte-order marks
            try:
                yield number, decoder.decode(line)
            except (ValueError, RecursionError) as error:
                raise bad_line(name, number, json_fault(error)) from None


def parse_json(text: str, name: str) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(json_fault(error, name)) from None
    if not isinstance(data, dict):
        raise InputError(f"{name} must hold one JSON object, in braces.")
    return data


def read_json(path: Path, limit: int = JSON_LIMIT) -> dict[str, Any]:
    return parse_json(read_text(path, limit), str(path))


def move_over(draft: Path, path: Path) -> None:
    """Put a file in the place of another, once the readers of that one have closed it."""
    deadline = time.monotonic() + READER_WAIT
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)


@contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a file that keeps its old content until the new is all written. A pipe or a device is written directly."""
    if path.exists() and not path.is_file():
        with path.open(mode, **options) as out:
            yield out
        return
    real = path.resolve()
    draft = real.with_name(f".{real.name[:80]}.{secrets.token_hex(4)}")
    try:
        with draft.open(mode, **options) as out:
            if real.exists():
                shutil.copymode(real, draft)
            yield out
        move_over(draft, real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # it named the draft, or nothing
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Replace a file's content in one step. If `durable`, a power cut too leaves the old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as out:
        out.write(data)
        if durable:
            out.flush()
            os.fsync(out.fileno())
