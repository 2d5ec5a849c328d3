import codecs
import io
import json
import stat
from contextlib import nullcontext

import pytest

from tokenglass import InputError
from tokenglass.base import files

TEXT = "Größe\r\n北京\rcat 🐈\n\nend"
MARKED = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}


class Trickle(io.BytesIO):
    """A pipe that delivers five bytes at a time, so that characters and CRLF are cut in two."""

    def read1(self, size=-1):
        return super().read1(5)


@pytest.mark.parametrize("encoding", MARKED)
@pytest.mark.parametrize("marked", [True, False])
def test_json_detect_encoding_still_names_each_codec(encoding, marked):
    """The function is undocumented, so a new Python could change it."""
    data = (MARKED[encoding] if marked else b"") + TEXT.encode(encoding)
    assert data.decode(json.detect_encoding(data)) == TEXT
    assert files.read_stream(io.BytesIO(data), "it") == TEXT
    for stream in (io.BytesIO(data), Trickle(data)):
        assert list(files.read_lines(stream.read1, "it")) == ["Größe\r\n", "北京\r", "cat 🐈\n", "\n", "end"]


def test_a_cr_that_ends_a_chunk_still_ends_its_line():
    assert list(files.read_lines(Trickle(b"last\rline").read1, "it")) == ["last\r", "line"]


@pytest.mark.parametrize("text", ["", "a", "é", "北京", "\n"])
def test_a_short_text_is_utf_8(text):
    assert files.read_stream(io.BytesIO(text.encode()), "it") == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"one\ntwo\ncaf\xe9 au lait", "line 3: This is not UTF-8"),
        (b"one\n\xed\xa0\x80", "line 2: This is not UTF-8"),
        (b"one\ntwo\0", "line 2: It holds a NUL"),
    ],
)
def test_nothing_is_guessed_or_replaced(data, cause):
    for read in (files.read_stream, lambda stream, name: list(files.read_lines(stream.read1, name))):
        with pytest.raises(InputError, match=f"it, {cause}"):
            read(Trickle(data), "it")


def test_json_lines_are_numbered_as_in_the_file():
    lines = ["\ufeff1\r\n", " \n", '\ufeff{"a": 2}\n', "{"]
    found = files.json_lines(lines, "it")
    assert [next(found), next(found)] == [(1, 1), (3, {"a": 2})]
    with pytest.raises(InputError, match="it, line 4: It is cut off"):
        next(found)


def test_a_file_is_replaced_whole_and_keeps_its_mode(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as out:
        out.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    files.write_whole(path, b"new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize(("refusals", "content"), [(3, b"new"), (10**9, b"old")])
def test_a_file_that_windows_holds_open_is_replaced_once_it_is_closed(refusals, content, tmp_path, monkeypatch):
    (path := tmp_path / "held").write_bytes(b"old")
    replace, tries = type(path).replace, iter(range(refusals))

    def as_on_windows(draft, target):
        if next(tries, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(type(path), "replace", as_on_windows)
    monkeypatch.setattr(files, "READER_WAIT", 30 if content == b"new" else 0.05)
    with nullcontext() if content == b"new" else pytest.raises(PermissionError, match="held"):
        files.write_whole(path, b"new")
    assert [(found.name, found.read_bytes()) for found in tmp_path.iterdir()] == [("held", content)]
