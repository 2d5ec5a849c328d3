"""The dialogue of `run --step`. It is on stderr, so stdout stays free for the answer."""

import sys
from contextlib import suppress

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import RunFailed
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.cli.terminal import tell
from tokenglass.display.report import console
from tokenglass.inspect.step import StepView
from tokenglass.inspect.stepper import Stepper
from tokenglass.runs.record import Run

LONGEST_LINE = 4096
HELP = 'Enter takes the drawn token. Or type a rank, a "token", id:N, go to finish, or quit.'


def _named(model: Model, view: StepView, line: str) -> int:

    if not (line.isascii() and line.isdecimal()):
        quoted = len(line) > 2 and line[0] == line[-1] == '"'
        return token_id(model, line[1:-1] if quoted else line)
    for row in view.top:
        if row.rank == int(line):
            return row.id
    raise InputError(f'No token of rank {line:.20} is listed. Put digits in quotes, as in "7", to name that token.')


def _ask(model: Model, view: StepView) -> int | str:
    """Return the chosen token's id, "go" or "quit"."""
    while True:
        print(f"{HELP}\n> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline(LONGEST_LINE)
            if not line:
                tell("The input has ended, so the draws take the remaining steps.")
                return "go"
            line = line.rstrip("\r\n")
            if line in ("go", "quit"):
                return line
            return _named(model, view, line) if line else view.drawn
        except KeyboardInterrupt:
            tell("")
            return "quit"
        except UnicodeDecodeError:
            tell("That line is not UTF-8 text. Type it again.")
        except InputError as error:
            tell(str(error))


def step_through(model: Model, prepared: PreparedRequest) -> Run:
    """Ask at each step, and return the run however it ends."""

    screen, stepper = console(stderr=True), Stepper(model, prepared)
    with suppress(KeyboardInterrupt, RunFailed):
        while view := stepper.peek():
            screen.print("", view, sep="")
            if (answer := _ask(model, view)) == "go":
                return stepper.resume().run
            if isinstance(answer, str):
                break
            stepper.take(answer)
    return stepper.cancel()
