"""Where the chat's turns come from: a line editor, or the lines of a pipe."""

import sys
from collections.abc import Iterable, Iterator, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import ConditionalCompleter, WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from tokenglass.base.files import read_lines

FENCE = '"""'


def piped_lines() -> Iterator[str]:
    """Yield each line of stdin as it comes, so that another program can drive the chat."""
    lines = read_lines(sys.stdin.buffer.readline, "Standard input")
    return filter(str.strip, (line.removeprefix("\ufeff").rstrip("\r\n") for line in lines))


def _is_open(text: str) -> bool:
    return text.startswith(FENCE) and not text[len(FENCE) :].rstrip().endswith(FENCE)


def unfenced(text: str) -> str | None:
    """Return the text between triple quotes, or None if they do not enclose it."""
    if not text.startswith(FENCE) or _is_open(text):
        return None
    return text.rstrip()[len(FENCE) : -len(FENCE)].removeprefix("\n").removesuffix("\n")


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        if _is_open(event.current_buffer.text):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


class Keyboard:
    """The line editor. It draws on stderr, so stdout holds just the answers, and it keeps no history file."""

    def __init__(self, earlier: Iterable[str], commands: Mapping[str, str]) -> None:
        names = WordCompleter(list(commands), meta_dict=commands, sentence=True)
        self._output = create_output(sys.stderr)
        self._turns: PromptSession[str] = PromptSession(
            history=InMemoryHistory(list(earlier)),
            multiline=True,
            prompt_continuation="... ",
            key_bindings=_keys(),
            completer=ConditionalCompleter(names, Condition(lambda: self._turns.default_buffer.cursor_position > 0)),
            complete_while_typing=False,
            reserve_space_for_menu=4,
            enable_open_in_editor=True,
            output=self._output,
        )

    def read(self) -> str:
        """Read a turn. Ctrl-D raises EOFError, and Ctrl-C KeyboardInterrupt."""
        return self._turns.prompt([("bold", ">>> ")])

    def edit(self, label: str, text: str) -> str:
        editor: PromptSession[str] = PromptSession(multiline=True, key_bindings=_keys(), output=self._output)
        return editor.prompt([("bold", label)], default=text)

    def answer(self, question: str) -> str:
        """Ask a question. Keys that were pressed before it appeared are dropped."""
        asker: PromptSession[str] = PromptSession(output=self._output)
        with asker.input.raw_mode():
            while asker.input.read_keys():
                pass
        clear_typeahead(asker.input)
        return asker.prompt([("bold", question)]).strip().lower()
