"""The user's files as texts or conversations, and the share of them that is held out."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from tokenglass.base.errors import InputError
from tokenglass.base.files import json_lines, parse_json, read_text
from tokenglass.base.notices import announce
from tokenglass.base.validate import real, require_unicode
from tokenglass.prompt.messages import Message, as_messages, json_copy

SIZE_LIMIT = 512 << 20
MANY = 20  # with this many texts, whole ones are held out
MOST_UNUSED = 20  # fields of a file that are announced
_FIRST_OBJECT = re.compile(r"\s*(\{.*)")
SHAPES = '{"messages": [...]}, {"prompt": "...", "completion": "..."} or {"text": "..."}'
AnyPath = str | os.PathLike[str]
Files = AnyPath | Sequence[AnyPath]


@dataclass(frozen=True)
class Chat:
    place: str  # the file and line
    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Corpus:
    """Holds texts or chats, never both. With `lines`, a text is a short sequence that is learned as a whole."""

    names: tuple[str, ...]
    texts: Sequence[str] = ()
    chats: Sequence[Chat] = ()
    lines: bool = False

    def __bool__(self) -> bool:
        return bool(self.texts or self.chats)

    @property
    def name(self) -> str:
        return self.names[0] if len(self.names) == 1 else f"{self.names[0]} and the other files"

    def prose(self) -> Sequence[str]:
        """Return all the text, for a tokenizer to learn from."""
        return self.texts or [f"{m['role']}:\n{m['content']}" for chat in self.chats for m in chat.messages]

    def hash(self) -> str:
        """Hash the content, whatever the files' names, encodings and line ends."""
        digest = hashlib.sha256()
        for text in self.texts or (json.dumps([chat.messages, chat.tools], sort_keys=True) for chat in self.chats):
            digest.update(f"{len(text)}:{text}".encode())
        return digest.hexdigest()


def _fields_learned(data: dict[str, Any]) -> set[str]:
    """Return the keys that training reads, or none if the object has none of the shapes."""
    if "messages" in data:
        return {"messages", "tools"}
    return {"prompt", "completion", "tools"} if {"prompt", "completion"} <= data.keys() else data.keys() & {"text"}


def _entry(data: Any, place: str, unused: set[str]) -> str | Chat:
    if not isinstance(data, dict):
        raise InputError(f"{place} is not one JSON object. Write each line as {SHAPES}.")
    learned = _fields_learned(data)
    if learned and (others := data.keys() - learned - unused) and len(unused) < MOST_UNUSED:
        unused |= others
        announce(f"{place}: Not learned, here or further on: {', '.join(sorted(others)):.200}.")
    if "prompt" in learned:
        question, answer = data["prompt"], data["completion"]
        data["messages"] = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    try:
        if "messages" not in data and isinstance(text := data.get("text"), str):
            require_unicode(text)
            return text
        if not isinstance(data.get("messages"), list):
            raise InputError(f"It has no list of messages and no text. Write it as {SHAPES}.")
        messages, tools = as_messages(data["messages"]), json_copy(data.get("tools") or [], "tools")
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise InputError("Its tools are not a list of objects. Give them in OpenAI's form.")
        if any(m.get("weight", 1) not in (0, 1) for m in messages):
            raise InputError("A message's weight is 1 to learn from it, or 0 not to. Give one of those.")
        if not any(map(is_learned, messages)) or is_learned(messages[0]):
            raise InputError(
                "It has no assistant's message to learn from, or opens with one. Give a question and its answer."
            )
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return Chat(place, messages, tuple(tools))


def is_learned(message: Message) -> bool:
    return bool(message["role"] == "assistant" and message.get("weight", 1))


def _starts_as_json_lines(text: str) -> bool:
    if not (first := _FIRST_OBJECT.match(text)):
        return False
    try:
        return bool(_fields_learned(parse_json(first[1], "")))
    except InputError:
        return first[1].startswith('{"messages"')


def _entries(path: Path, text: str, lines: bool) -> Iterator[str | Chat]:
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _starts_as_json_lines(text):
        if text.lstrip().startswith("["):
            raise InputError(f"{path} is a JSON array. Save it as JSON Lines, with one object on each line: {SHAPES}.")
        unused = set[str]()
        yield from (_entry(data, f"{path}, line {n}", unused) for n, data in json_lines(text.split("\n"), path))
    else:
        if path.suffix.lower() in (".csv", ".tsv"):
            announce(f"{path} is learned as plain text, header and all. For questions and answers, use JSON Lines.")
        yield from text.split("\n") if lines else [text]


def read_corpus(files: Files, lines: bool = False) -> Corpus:
    given = [files] if isinstance(files, str | os.PathLike) else files
    if not isinstance(given, Sequence) or not given or not all(isinstance(f, str | os.PathLike) for f in given):
        raise InputError("There is nothing to learn from. Give the path of a text file, or a list of paths.")
    texts, chats, size = list[str](), list[Chat](), 0
    for path in map(Path, given):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the files in it, such as {path / '*.txt'}.")
        if (size := size + (path.stat().st_size if path.is_file() else 0)) > SIZE_LIMIT:
            raise InputError(f"The files are larger than the limit of {SIZE_LIMIT >> 20} MiB. Use less text.")
        text, before = read_text(path, SIZE_LIMIT).replace("\r\n", "\n").replace("\r", "\n"), len(texts) + len(chats)
        for entry in _entries(path, text, lines):
            if isinstance(entry, Chat):
                chats.append(entry)
            elif entry and not entry.isspace():
                texts.append(entry)
        if len(texts) + len(chats) == before:
            raise InputError(f"{path} is empty, so there is nothing to learn from it. Give a file with text in it.")
    if texts and chats:
        raise InputError(
            f"{chats[0].place} is a conversation, and there is plain text too. Train on one kind at a time."
        )
    return Corpus(tuple(os.fspath(file) for file in given), texts, chats, lines and not chats)


def _cut(text: str, share: float) -> int:
    """Return where to cut off the last `share`: at the start of a nearby line, or else before a word."""
    at = round(len(text) * (1 - share))
    near = max(0, at - min(1000, len(text) - at))
    return text.rfind("\n", near, at) + 1 or (space if (space := text.rfind(" ", near, at)) > 0 else at)


def hold_out(corpus: Corpus, share: float) -> tuple[Corpus, Corpus]:
    """Split into training and held-out data: the end of each long text, or a scattering of many short ones.

    No seed is used, so any two models of one corpus are tested on the same text.
    """
    if not real("The share held out", share, 0, 0.5):
        return corpus, Corpus(corpus.names)
    items: Sequence[Any] = corpus.chats or corpus.texts
    kept: Sequence[Any]
    held: Sequence[Any]
    if corpus.texts and not corpus.lines and len(items) < MANY:
        cuts = [(text, _cut(text, share)) for text in items]
        kept, held = [text[:at] for text, at in cuts if at], ["".join(text[at:] for text, at in cuts)]
    else:
        shuffled = sorted(range(len(items)), key=lambda n: xxhash.xxh3_64_intdigest(b"%d" % n))
        chosen = set(shuffled[: int(len(items) * share + 1e-9)])
        kept, held = [item for n, item in enumerate(items) if n not in chosen], [items[n] for n in sorted(chosen)]
    if corpus.chats:
        return replace(corpus, chats=kept), replace(corpus, chats=held)
    return replace(corpus, texts=kept), replace(corpus, texts=[text for text in held if text.strip()])
