"""The chat's loop: read a line, then take a turn or run a command."""

import json
import re
import sys
from typing import Any

import typer

from tokenglass.base.errors import TokenglassError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.wording import counted
from tokenglass.chat.conversation import Conversation, Events
from tokenglass.cli.chat.input import Keyboard, piped_lines, unfenced
from tokenglass.cli.chat.screen import Screen, aside, status_line
from tokenglass.cli.chat.slash import COMMANDS, ChatSession, run_command, show_history
from tokenglass.cli.terminal import tell, write_answer
from tokenglass.display.drawing import one_line
from tokenglass.prompt.budget import UNKNOWN_WINDOW

_COMMAND = re.compile(r"/([a-z?]+)(?:\s+(.*))?", re.DOTALL | re.IGNORECASE)
RECALLED = 2  # turns that are shown again on resuming


def _follow(session: ChatSession, events: Events) -> None:
    """Show a turn as it comes. Wherever Ctrl-C lands, what is printed is what is recorded."""
    chat, screen = session.chat, Screen(session.as_json)
    before, attempted, finished = chat.saved.turns, chat.attempted, False

    def finish() -> None:
        nonlocal finished
        with interrupts_deferred(once=True):
            if finished:
                return
            finished = True
            events.close()
            screen.catch_up(() if chat.attempted is attempted else chat.attempted)
            screen.close()
            if chat.saved.turns is not before:
                if not screen.answered and not session.as_json:
                    write_answer("\n")
                session.earlier = before[-1].runs[-1] if before and before[-1].runs else None
                session.seen = {**dict(list(session.seen.items())[-4:]), chat.runs[-1].id: chat.runs[-1]}
                aside(status_line(chat.runs[-1], chat.meter))

    try:
        try:
            for event in events:
                with interrupts_deferred(once=True):
                    screen.show(event)
        finally:
            finish()
    except KeyboardInterrupt:
        finish()  # Ctrl-C may have landed on the way into the first call
        raise


def _handle_line(session: ChatSession, line: str) -> None:
    """Run a command or send a message. Two slashes, or triple quotes, send what looks like a command."""
    if session.keyboard and (inner := unfenced(line)) is not None:
        events: Events | None = session.chat.stream(inner)
    elif command := _COMMAND.fullmatch(line.rstrip()):
        events = run_command(session, command[1].lower(), command[2] or "")
    else:
        events = session.chat.stream(line[1:] if line[0] == "/" and _COMMAND.fullmatch(line[1:].rstrip()) else line)
    if events is not None:
        _follow(session, events)


class _ToolApproval:
    def __init__(self, keyboard: Keyboard) -> None:
        self._keyboard, self._always = keyboard, set[str]()

    def __call__(self, name: str, arguments: dict[str, Any]) -> bool:
        if name in self._always:
            return True
        shown = ", ".join(
            f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in arguments.items()
        )
        try:
            answer = self._keyboard.answer(one_line(f"Run {name}({shown})? [y/N/always] "))
        except EOFError:
            return False
        if answer in ("a", "always"):
            self._always.add(name)
        return answer in ("y", "yes", "a", "always")


def _at_terminal(session: ChatSession, keyboard: Keyboard) -> None:
    """Read and take turns. An error or Ctrl-C ends a turn, never the chat."""
    while True:
        try:
            line = keyboard.read()
        except KeyboardInterrupt:
            aside("To leave, press Ctrl-D or type /quit.")
            continue
        before = session.chat.saved.turns
        try:
            if line.strip():
                _handle_line(session, line)
        except KeyboardInterrupt:
            aside("Stopped.")
        except TokenglassError as error:
            tell(f"error: {error}")
            if session.chat.saved.turns is before and not line.startswith("/"):
                aside("Your message was not added. The up arrow brings it back.")


def _greet(session: ChatSession) -> None:
    chat = session.chat
    tools = f" Tools: {', '.join(chat.saved.tools)}." if chat.saved.tools else ""
    window = f"with a window of {chat.meter.context:,} tokens"
    if chat.saved.endpoint and chat.meter.context == UNKNOWN_WINDOW:
        window = f"at {chat.saved.endpoint}. All of the history is sent, unless --context states the window"
    elif chat.saved.endpoint:
        window = f"at {chat.saved.endpoint}, {window}, by an estimate of their number"
    aside(f"{chat.saved.model}, {window}.{tools}")
    if chat.saved.documents:
        aside(f"Documents: {', '.join(chat.saved.documents)}")
    if chat.saved.embedder:
        aside(f"Passages and notes are chosen by meaning, with {chat.saved.embedder}.")
    if chat.saved.turns:
        aside(f"Resumed {chat.name} after {counted(len(chat.saved.turns), 'turn')}: {chat.meter}")
        show_history(chat.saved.turns[-RECALLED:])
    aside("/help lists the commands. Alt+Enter begins a new line, and Ctrl-D leaves.")


def run_chat(chat: Conversation, *, ask: bool, as_json: bool) -> None:
    """Chat until the input ends. From a pipe the first error ends it too, since later lines may count on that one."""
    session = ChatSession(chat, as_json)
    try:
        if sys.stdin.isatty():
            asked = (turn.messages[0]["content"] for turn in chat.saved.turns)
            session.keyboard = Keyboard(asked, {f"/{name}": command.meaning for name, command in COMMANDS.items()})
            chat.approve = _ToolApproval(session.keyboard) if ask else None
            _greet(session)
            _at_terminal(session, session.keyboard)
        for line in piped_lines():
            _handle_line(session, line)
    except (EOFError, typer.Exit):
        pass
    finally:
        if chat.name and chat.saved.turns:
            endpoint = f" --endpoint {chat.saved.endpoint}" if chat.saved.endpoint else ""
            aside(f"To go on: tokenglass chat --resume {chat.name}{endpoint}")
