"""The chat's slash commands."""

import difflib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import typer

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.chat.conversation import Conversation, Events
from tokenglass.chat.notes import Notes, NotesError
from tokenglass.chat.saved import SavedTurn
from tokenglass.cli.chat.input import Keyboard
from tokenglass.cli.chat.screen import aside, context_view, draw
from tokenglass.cli.why import investigate
from tokenglass.display.phrases import quoted
from tokenglass.display.tables import grid
from tokenglass.prompt.history import span_of_turns, split_turns
from tokenglass.prompt.summaries import transcript
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store


@dataclass
class ChatSession:
    """What the commands work on."""

    chat: Conversation
    as_json: bool
    keyboard: Keyboard | None = None  # None if the turns come from a pipe
    earlier: str | None = None  # the run that answered before the latest, even if it has been retried
    seen: dict[str, Run] = field(default_factory=dict)  # the latest few, which the store lacks under --no-record

    def run(self, run_id: str) -> Run:
        return self.seen.get(run_id) or Store().get(run_id)

    def latest(self) -> Run:
        if not self.chat.saved.turns or not self.chat.saved.turns[-1].runs:
            raise InputError("There is no answer yet. Send a message first.")
        return self.run(self.chat.saved.turns[-1].runs[-1])


@dataclass(frozen=True)
class Command:
    act: Callable[[ChatSession, str], Events | None]
    takes: str  # in brackets if it may be left out
    meaning: str


def _help(session: ChatSession, _: str) -> None:
    draw(grid((f"/{name} {command.takes}", command.meaning) for name, command in COMMANDS.items()))
    aside('Enter sends. Alt+Enter begins a new line, as does Enter between """ and """. Ctrl-C stops an answer.')


def _value(text: str) -> object:
    try:
        return None if text == "default" else json.loads(text)
    except (ValueError, RecursionError):
        return text


def _retry(session: ChatSession, temperature: str) -> Events:
    before = session.chat.runs[-1:]
    yield from session.chat.stream_retry(temperature=_value(temperature) if temperature else None)
    run = session.chat.runs[-1]
    if run.kind == "exact" and run.settings.temperature == 0 and run.digest in [old.digest for old in before]:
        aside("At temperature 0 the same context gives the same answer. For another, try /retry 0.8.")


def _undo(session: ChatSession, _: str) -> None:
    aside(f"Took back {quoted(session.chat.undo(), 50)} and its answer. [{session.chat.meter}]")
    session.earlier = None


def _context(session: ChatSession, _: str) -> None:
    draw(context_view(session.latest(), session.chat.meter))


def _why(session: ChatSession, focus: str, earlier: Run | None = None) -> None:
    runs, model = (earlier, session.latest()) if earlier else (session.latest(), None), session.chat.model
    local = model if model.language else None
    draw(investigate(*runs, record=model.on_run is not None, model=local, focus=focus or None))


def _compare(session: ChatSession, focus: str) -> None:
    if session.earlier is None:
        raise InputError("There is no earlier answer to compare with. Change something and /retry, or ask again.")
    _why(session, focus, session.run(session.earlier))


def show_history(turns: Sequence[SavedTurn]) -> None:
    aside(transcript(split_turns([message for turn in turns for message in turn.messages])), "", end="")


def _summary(session: ChatSession, text: str) -> None:
    if text or session.chat.summary is None:
        session.chat.edit_summary(text)
    if summary := session.chat.summary:
        origin = "as you edited it" if summary.edited else f"from run {', '.join(summary.runs[-1:])}"
        aside(f"Summary of {span_of_turns(1, summary.turns)}, {origin}: {summary.text}", "yellow")


def _edit(session: ChatSession, _: str) -> None:
    if session.keyboard is None:
        raise InputError("/edit needs a terminal. From a pipe, use /summary TEXT.")
    summary = session.chat.summary
    text = session.keyboard.edit("Summary: ", summary.text) if summary else ""
    if summary is None or text != summary.text:
        session.chat.edit_summary(text)
        aside("The edited summary is sent from now on. /retry answers the latest question with it.")


def _remember(session: ChatSession, text: str) -> None:
    try:
        note = (session.chat.notes or Notes()).add(text)
    except NotesError as error:  # as with a run that is not recorded, the chat goes on
        announce(f"The note was not saved. {error}")
        return
    aside(f"Saved as {note.name}, for later conversations too. To delete it: tokenglass notes delete {note.id}")


def _notes(session: ChatSession, _: str) -> None:
    notes, withheld = (session.chat.notes or Notes()).all(), session.chat.saved.withheld_notes
    states = ["withheld" if note.id in withheld else "expired" if note.expired else "" for note in notes]
    rows = [(note.name, state, note.text) for note, state in zip(notes, states, strict=True)]
    draw(grid(rows) if rows else "There are no notes. /remember TEXT saves one.")
    if rows and session.chat.notes is None:
        aside("This conversation sends no notes. Resume it with --notes to change that.")


def _withhold(session: ChatSession, number: str, withheld: bool = True) -> None:
    if not (digits := number.removeprefix("note").strip()).isdecimal() or len(digits) > 18:
        raise InputError(f"{quoted(number)} is not the number of a note. See /notes.")
    session.chat.withhold(int(digits), withheld)
    aside(f"Note {digits} is {'withheld from this conversation' if withheld else 'sent again when it is relevant'}.")


def _doc(session: ChatSession, path: str) -> None:
    """List, add or remove documents. A path that is there already is read again."""
    saved = session.chat.saved
    if path and path != "none":
        added = str(Path(os.path.expanduser(path.strip("\"'"))).absolute())  # noqa: PTH111 (it never raises)
        session.chat.change(documents=[*dict.fromkeys([*saved.documents, added]), *saved.attached])
    elif path:
        session.chat.change(documents=[])
    names = [*session.chat.saved.documents, *(document.name for document in session.chat.saved.attached)]
    aside(f"Documents: {', '.join(names) or 'none'}")


def _system(session: ChatSession, text: str) -> None:
    if text:
        session.chat.change(system=None if text == "none" else text)
    aside(f"System prompt: {session.chat.saved.system or 'none'}")


def _set(session: ChatSession, words: str) -> None:
    name, _, value = words.partition(" ")
    if name and not value.strip():
        raise InputError(f"/set {name} needs a value. Give one, or default.")
    if name:
        session.chat.change(**{name.replace("-", "_"): _value(value.strip())})
    saved = session.chat.saved
    chosen = {"overflow": saved.policy, "reserve": session.chat.meter.reserve} | saved.settings
    aside(", ".join(f"{name} {value}" for name, value in chosen.items()))


def _save(session: ChatSession, name: str) -> None:
    session.chat.save(name)
    aside(f"Saved as {name}.")


def _quit(session: ChatSession, _: str) -> None:
    raise typer.Exit


COMMANDS = {
    "retry": Command(_retry, "[TEMPERATURE]", "Answer the latest question afresh"),
    "undo": Command(_undo, "", "Take back the latest turn"),
    "context": Command(_context, "", "Show what was sent, and what was not"),
    "why": Command(_why, "[WORDS]", "Find what the answer, or some of its words, rests on"),
    "compare": Command(_compare, "[WORDS]", "Find why the answer differs from the one before"),
    "history": Command(lambda session, _: show_history(session.chat.saved.turns), "", "Show every turn"),
    "summary": Command(_summary, "[TEXT]", "Show the summary, or replace it"),
    "edit": Command(_edit, "", "Edit the summary"),
    "remember": Command(_remember, "TEXT", "Save a note"),
    "notes": Command(_notes, "", "List the notes"),
    "withhold": Command(_withhold, "NUMBER", "Keep a note out of this conversation"),
    "allow": Command(lambda session, number: _withhold(session, number, False), "NUMBER", "Let it in again"),
    "doc": Command(_doc, "[PATH|none]", "List the documents, add one, or remove all"),
    "system": Command(_system, "[TEXT|none]", "Show the system prompt, or change it"),
    "set": Command(_set, "[NAME VALUE]", "Show the settings, or change one"),
    "save": Command(_save, "NAME", "Give the conversation a name"),
    "help": Command(_help, "", "List the commands"),
    "quit": Command(_quit, "", "Leave"),
}
ALIASES = {"exit": "quit", "bye": "quit", "?": "help"}


def run_command(session: ChatSession, name: str, argument: str) -> Events | None:
    if (command := COMMANDS.get(ALIASES.get(name, name))) is None:
        hint = "".join(f" Did you mean /{close}?" for close in difflib.get_close_matches(name, COMMANDS, 1))
        raise InputError(f"There is no command /{name}.{hint} See /help, or send it as a message with //{name}.")
    if (argument and not command.takes) or (not argument and command.takes[:1].isalpha()):
        raise InputError(f"/{name} takes {command.takes or 'nothing'}. See /help.")
    return command.act(session, argument)
