"""Showing, recording and summing up an answer, for the commands that write one."""

from typing import NoReturn

import typer

from tokenglass.api.protocol import AnswerStream, RunFailed
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.cli.terminal import tell, write_answer
from tokenglass.inspect.circumstances import speed
from tokenglass.inspect.loops import find_loop
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store

STATUS = {"error": 1, "cancelled": 130}


def deliver(run: Run, record: bool, as_json: bool, *, shown: int = 0) -> None:
    """Store a run, then print it, less the characters already `shown`. It is printed even if the store fails."""
    with interrupts_deferred(once=True):
        try:
            if record:
                Store().keep(run)
        finally:
            write_answer(f"{to_json(run) if as_json else run.text[shown:]}\n")


def follow(stream: AnswerStream, record: bool, as_json: bool) -> Run:
    """Print an answer as it comes, and store it. Wherever Ctrl-C lands, what is printed is what is stored."""
    shown, delivered = 0, False

    def finish() -> None:
        nonlocal delivered
        with interrupts_deferred(once=True):
            if not delivered:
                delivered = True
                deliver(stream.cancel(), record, as_json, shown=shown)

    try:
        try:
            for piece in stream:
                if not as_json:
                    with interrupts_deferred(once=True):  # a pipe may be full
                        write_answer(piece)
                        shown += len(piece)
        finally:  # the run is kept even if the output cannot be written
            finish()
    except (KeyboardInterrupt, RunFailed):
        finish()  # Ctrl-C may have landed on the way into the first call
    except BrokenPipeError:
        pass
    return stream.cancel()


def _facts(run: Run) -> str:
    read, steps = run.usage.prompt_tokens, run.usage.completion_tokens
    if run.exchange:
        counts = "" if None in (read, steps) else f", {read} tokens in, {steps} out"
        return f"observed at {run.exchange.endpoint}{counts}"
    pace = f" at {rate:.1f} tokens/s" if (rate := speed(run)) else ""
    seed = f", seed {run.settings.seed}" if run.settings.temperature else ""
    return f"{read} token{'' if read == 1 else 's'} in, {steps} out{pace}{seed}"


def conclude(run: Run, remark: str = "") -> NoReturn:
    if loop := find_loop(run):
        tell(str(loop))
    if run.exchange and run.reply:
        tell(f"The endpoint also gave reasoning or tool calls. See `tokenglass show {run.id}`.")
    if run.stop_reason == "error":
        tell(f"error: {run.stop_detail}")
    tell(f"[run {run.id}: {_facts(run)}, stopped by {run.stop_reason}{remark}]")
    raise typer.Exit(STATUS.get(run.stop_reason, 0))
