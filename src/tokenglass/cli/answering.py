"""Showing, recording and summing up an answer, for the commands that write one."""

from typing import NoReturn

import typer

from tokenglass.api.protocol import AnswerStream
from tokenglass.api.stream import RunFailed
from tokenglass.cli.terminal import tell, write_answer
from tokenglass.inspect.loops import find_loop
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store

STATUS = {"error": 1, "cancelled": 130}


def _show(stream: AnswerStream, show: bool) -> None:
    """Read the stream to its end, printing it if `show`. However it ends, the whole text is printed."""

    shown = 0
    try:
        for piece in stream:
            shown += len(piece)
            if show:
                write_answer(piece)
    except (KeyboardInterrupt, RunFailed):
        pass
    except BrokenPipeError:
        show = False
    run = stream.cancel()
    if show:
        write_answer(run.text[shown:] + "\n")


def deliver(run: Run, record: bool, as_json: bool, *, shown: bool = False) -> None:
    """Store a run, then print it unless it was `shown`. It is printed even if the store fails."""

    try:
        if record:
            Store().keep(run)
    finally:
        if as_json or not shown:
            write_answer(f"{to_json(run) if as_json else run.text}\n")


def follow(stream: AnswerStream, record: bool, as_json: bool) -> Run:
    try:
        _show(stream, not as_json)
    finally:  # the run is kept even if the output cannot be written
        deliver(stream.cancel(), record, as_json, shown=True)
    return stream.cancel()


def _facts(run: Run) -> str:
    read, steps, seconds = run.usage.prompt_tokens, run.usage.completion_tokens, run.timing.generation_seconds
    if run.exchange:
        counts = "" if None in (read, steps) else f", {read} tokens in, {steps} out"
        return f"observed at {run.exchange.endpoint}{counts}"
    speed = f" at {(steps - 1) / seconds:.1f} tokens/s" if steps > 1 and seconds else ""
    seed = f", seed {run.settings.seed}" if run.settings.temperature else ""
    return f"{read} token{'' if read == 1 else 's'} in, {steps} out{speed}{seed}"


def conclude(run: Run, remark: str = "") -> NoReturn:

    if loop := find_loop(run):
        tell(str(loop))
    if run.exchange and run.reply:
        tell(f"The endpoint also gave reasoning or tool calls. See `tokenglass show {run.id}`.")
    if run.stop_reason == "error":
        tell(f"error: {run.stop_detail}")
    tell(f"[run {run.id}: {_facts(run)}, stopped by {run.stop_reason}{remark}]")
    raise typer.Exit(STATUS.get(run.stop_reason, 0))
