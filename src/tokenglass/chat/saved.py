"""Saved conversations: one JSON file each, replaced whole after every turn."""

import os
import re
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.files import read_json, write_whole
from tokenglass.base.notices import announce
from tokenglass.base.paths import data_folder
from tokenglass.prompt.budget import policy_named
from tokenglass.prompt.history import Summary
from tokenglass.prompt.messages import Message, as_messages
from tokenglass.runs.record import Document, Usage
from tokenglass.runs.versions import written_fields
from tokenglass.sampling.settings import checked

FORMAT = 4  # the newest. A file has the lowest that holds it: 2 added `endpoint`, 3 INHERITED, 4 `embedder`, a template
INHERITED = "inherited_runs"  # how many of a summary's runs are not listed again, being those of the turn before
LONGEST_NAME = 60
NAME = re.compile(rf"\w[\w.-]{{0,{LONGEST_NAME - 1}}}")
_TAKEN = re.compile(r"last|.*\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # the latter by Windows


@dataclass(frozen=True)
class SavedTurn:
    messages: tuple[Message, ...]  # the user's, then the assistant's and any tools'
    runs: tuple[str, ...] = ()  # one for each of the assistant's messages
    usage: tuple[Usage, ...] = ()  # of each run
    started: str = ""
    dropped: int = 0  # how many of the oldest turns were left out when it was answered
    summary: Summary | None = None  # the one that later turns begin from
    choice: int = 0  # how often it was retried; each time has draws of its own


@dataclass(frozen=True, kw_only=True)
class SavedConversation:
    format: int = 1
    name: str
    created: str
    updated: str
    model: str
    endpoint: str | None = None
    loading: dict[str, str] = field(default_factory=dict)  # the other arguments of `load` that change the bits
    context: int  # the window
    system: str | None = None
    policy: str = "trim"
    reserve: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those that the user gave
    template_variables: dict[str, Any] = field(default_factory=dict)
    documents: tuple[str, ...] = ()  # files and folders, read again when the conversation is resumed
    attached: tuple[Document, ...] = ()  # documents that were given as text
    embedder: str | None = None  # its name, if passages and notes are chosen by meaning
    notes: bool = False  # whether notes are looked up
    withheld_notes: tuple[int, ...] = ()
    tools: tuple[str, ...] = ()  # names alone: code is never loaded because a file says so
    turns: tuple[SavedTurn, ...] = ()
    other_runs: tuple[str, ...] = ()  # summaries, and answers that were undone or cut off

    @property
    def messages(self) -> tuple[Message, ...]:
        system = () if self.system is None else ({"role": "system", "content": self.system},)
        return (*system, *(message for turn in self.turns for message in turn.messages))

    @property
    def texts(self) -> tuple[Any, ...]:
        """What the user, the model and the tools wrote, as values of JSON's types."""
        said = [[value for key, value in message.items() if key != "role"] for message in self.messages]
        summaries = [turn.summary.text for turn in self.turns if turn.summary]
        attached = [(document.name, document.text, document.origin) for document in self.attached]
        return self.name, said, summaries, attached, self.documents, self.settings, self.template_variables

    @property
    def runs(self) -> tuple[str, ...]:
        return (*(run for turn in self.turns for run in turn.runs), *self.other_runs)

    @property
    def summary(self) -> Summary | None:
        return self.turns[-1].summary if self.turns else None


def conversations_folder() -> Path:
    return data_folder() / "conversations"


def path_of(name: str) -> Path:
    if not isinstance(name, str) or not NAME.fullmatch(name) or _TAKEN.fullmatch(name):
        raise InputError(
            f"A conversation cannot be named {name!r:.80}. Give up to {LONGEST_NAME} letters, digits, dots and "
            "hyphens, such as trip-plans."
        )
    return conversations_folder() / f"{name}.json"


def fresh_name() -> str:
    while path_of(name := f"{date.today()}-{secrets.token_hex(2)}").exists():
        pass
    return name


def require_free(name: str) -> None:
    if path_of(name).exists():
        raise InputError(f"A conversation is named {name} already. Resume it, delete it, or give another name.")


def stamp_of(name: str) -> tuple[int, int] | None:
    """Return the file's time and size, or None if there is no file."""
    try:
        status = path_of(name).stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@dataclass
class TurnEncoder:
    """Encodes a conversation's file. It remembers the turns, so that each is encoded once."""

    _turns: tuple[SavedTurn, ...] = ()
    _encoded: list[bytes] = field(default_factory=list)
    _inheriting: list[bool] = field(default_factory=list)

    def file(self, saved: SavedConversation) -> bytes:
        same = len(self._turns)
        while self._turns[:same] != saved.turns[:same]:
            same -= 1
        self._turns = ()  # in case Ctrl-C comes before the lists are whole
        del self._encoded[same:], self._inheriting[same:]
        for n in range(same, len(saved.turns)):
            self._add(saved.turns[n], saved.turns[n - 1].summary if n else None)
        self._turns = saved.turns
        data: dict[str, Any] = msgspec.to_builtins(replace(saved, turns=()), str_keys=True)
        newer_loading = saved.loading.keys() & {"template", "activations"}
        needs = {4: saved.embedder or newer_loading, 3: any(self._inheriting), 2: saved.endpoint}
        data["format"] = next((version for version, needed in needs.items() if needed), 1)
        data["attached"] = [written_fields(document, 2) for document in saved.attached]
        for name in ("endpoint", "embedder"):
            if not data[name]:
                del data[name]
        head, key, tail = _indented(data).partition(b'\n "turns": [')
        return b"".join((head, key, b",".join(self._encoded), b"\n " if saved.turns else b"", tail, b"\n"))

    def _add(self, turn: SavedTurn, before: Summary | None) -> None:
        data, count = msgspec.to_builtins(turn, str_keys=True), len(before.runs) if before else 0
        inherits = bool(count > 1 and before and turn.summary and turn.summary.runs[:count] == before.runs)
        if inherits:
            data["summary"] |= {"runs": data["summary"]["runs"][count:], INHERITED: count}
        self._encoded.append((b"\n" + _indented(data)).replace(b"\n", b"\n  "))
        self._inheriting.append(inherits)


def _indented(data: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data), indent=1)


def _with_inherited_runs(turns: tuple[SavedTurn, ...], data: list[dict[str, Any]]) -> Iterator[SavedTurn]:
    runs: tuple[str, ...] = ()
    for turn, given in zip(turns, data, strict=True):
        if turn.summary and (count := msgspec.convert(given["summary"].get(INHERITED, 0), int)):
            turn = replace(turn, summary=replace(turn.summary, runs=runs[:count] + turn.summary.runs))
        runs = turn.summary.runs if turn.summary else ()
        yield turn


def write_conversation(saved: SavedConversation, encoder: TurnEncoder | None = None) -> None:
    """Replace the file atomically."""
    path = path_of(saved.name)
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, (encoder or TurnEncoder()).file(saved), durable=True)


def _read(path: Path) -> SavedConversation:
    data = read_json(path)
    if type(version := data.get("format")) is not int or "turns" not in data:
        raise InputError(f"{path} is not a saved conversation. Give a name from `tokenglass chat --list`.")
    if not 1 <= version <= FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade tokenglass.")
    try:
        saved = msgspec.convert(data, SavedConversation)
        msgspec.json.encode(saved)
        saved = replace(saved, turns=tuple(_with_inherited_runs(saved.turns, data["turns"])))
        policy_named(saved.policy)
        checked(saved.settings)
        for number, turn in enumerate(saved.turns, 1):
            if as_messages(turn.messages) != turn.messages or turn.messages[0]["role"] != "user":
                raise InputError(f"turn {number} must be messages with text, opened by the user's")
            if turn.summary and not 0 < turn.summary.turns <= number:
                raise InputError(f"the summary in turn {number} covers turns that do not exist")
    except (msgspec.ValidationError, UnicodeError, RecursionError, InputError) as error:
        raise InputError(f"{path} is damaged ({str(error).rstrip('.')}). Mend it, or delete it.") from None
    return saved


def find_conversation(name: str) -> Path:
    """The file of a name, or of `last`."""
    if name == "last":
        if not (saved := list_conversations()):
            raise InputError("No conversation is saved yet. Begin one with `tokenglass chat`.")
        name = saved[0].name
    if not (path := path_of(name)).is_file():
        raise InputError(f"No conversation is named {name}. See `tokenglass chat --list`.")
    return path


def _read_own(path: Path) -> SavedConversation:
    """Read a file under its present name, since it may have been copied or renamed."""
    return replace(_read(path), name=path.stem)


def read_conversation(ref: str | os.PathLike[str]) -> SavedConversation:
    """Read a conversation by name, `last` or path. Nothing that it names is opened."""
    if isinstance(ref, os.PathLike) or (isinstance(ref, str) and ref.lower().endswith(".json")):
        return _read(Path(ref))
    return _read_own(find_conversation(ref))


def list_conversations() -> list[SavedConversation]:
    """Return the saved conversations, newest first. An unreadable file is announced and skipped."""
    found = []
    for path in conversations_folder().glob("[!.]*.json"):
        try:
            found.append(_read_own(path))
        except InputError as error:
            announce(str(error))
    return sorted(found, key=lambda saved: saved.updated, reverse=True)


def conversations_with(runs: Collection[str]) -> list[str]:
    """Name the conversations that made any of these runs. Each keeps its own copy of what was said."""
    return [saved.name for saved in list_conversations() if not set(runs).isdisjoint(saved.runs)]


def delete_conversation(name: str) -> None:
    """Delete the file, and any draft that a killed process left. The runs stay."""
    path = find_conversation(name)
    for leftover in (*path.parent.glob(f".{path.name}.*"), path):
        leftover.unlink(missing_ok=True)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _not_saved(error: OSError) -> str:
    folder = conversations_folder()
    return f"The conversation was not saved: {error.strerror}. Check the space and permissions of {folder}."


@dataclass
class ConversationFile:
    """Keeps a conversation's file up to date. One with an empty name has no file."""

    saved: SavedConversation
    stamp: tuple[int, int] | None = None  # of the file, when it was last read or written here
    _encoder: TurnEncoder = field(default_factory=TurnEncoder)

    def update(self, **changes: Any) -> None:
        """Apply changes, and save from the first turn on. A failed write is announced and loses no answer."""
        self.saved = replace(self.saved, **changes, updated=now())
        if not (name := self.saved.name) or not (self.saved.turns or self.stamp):
            return
        if stamp_of(name) != self.stamp:
            self.saved = replace(self.saved, name=fresh_name())
            announce(f"{name} was changed or deleted by another program, so this one goes on as {self.saved.name}.")
        try:
            write_conversation(self.saved, self._encoder)
        except OSError as error:
            announce(_not_saved(error))
        self.stamp = stamp_of(self.saved.name)

    def rename(self, name: str) -> None:
        if (old := self.saved.name) and old == name:
            return
        require_free(name)
        try:
            write_conversation(renamed := replace(self.saved, name=name), self._encoder)
        except OSError as error:
            raise InputError(_not_saved(error)) from None
        if old and self.stamp is not None and self.stamp == stamp_of(old):
            delete_conversation(old)
        self.saved, self.stamp = renamed, stamp_of(name)
