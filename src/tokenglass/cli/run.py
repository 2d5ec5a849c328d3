"""`tokenglass run`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokenglass.cli import options
from tokenglass.cli.terminal import tell, write_answer
from tokenglass.errors import InputError

if TYPE_CHECKING:
    from tokenglass.api.stream import Stream
    from tokenglass.runs.record import Run

app = typer.Typer()
STATUS = {"error": 1, "cancelled": 130}


def _follow(stream: "Stream", show: bool) -> None:
    """However the answer ends, what was shown is its whole text."""
    from tokenglass.api.stream import RunFailed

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


def _deliver(run: "Run", record: bool, output: str) -> None:
    """A run is in the store before its id is printed, and is printed whatever becomes of the store."""
    from tokenglass.runs.store import Store

    try:
        if record:
            Store().keep(run)
    finally:
        if output:
            write_answer(output)


def summary(run: "Run") -> str:
    steps, seconds = len(run.steps), run.timing.generation_seconds
    speed = f" at {(steps - 1) / seconds:.1f} tokens/s" if steps > 1 and seconds else ""
    seed = f", seed {run.settings.seed}" if run.settings.temperature else ""
    return (
        f"[run {run.id}: {run.usage.prompt_tokens} tokens in, {steps} out{speed}{seed}, stopped by {run.stop_reason}]"
    )


@app.command()
@options.with_model
@options.with_settings(options.GENERATION)
def run(
    prompt: options.PromptArgument,
    *,
    settings: dict[str, Any],
    choice: options.ModelChoice,
    raw: options.RawOption = False,
    system: options.SystemOption = None,
    doc: options.DocOption = None,
    step: Annotated[bool, typer.Option("--step", help="Show each step's stages and draw, and pick the token.")] = False,
    no_record: Annotated[bool, typer.Option("--no-record", help="Keep this run out of the store.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run file instead of the answer.")] = False,
) -> None:
    """Answer a prompt, token by token, and record the run.

    Settings left unset come from the model's generation_config.json.

    \b
    Example:
      tokenglass run "Why is the sky blue?" --temperature 0.7 --seed 1
      tokenglass run "What is the hotel limit?" --doc travel.txt
    """
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw switches off. Use one of them.")
    if step and prompt == "-":
        raise InputError("--step reads your choices from stdin, so the prompt cannot come from there. Give it as text.")
    text = options.prompt_text(prompt)

    from tokenglass.api.documents import read_documents

    documents = read_documents(doc or [])

    from tokenglass.api.requests import chat_request, raw_request
    from tokenglass.runs.file import to_json

    loaded = choice.load(context=settings.get("context"))
    request = raw_request(text, documents) if raw else chat_request(loaded.language, text, system, documents)
    order = loaded.prepare(request, settings)
    if step:
        from tokenglass.cli.stepper import walk

        result = walk(loaded, order)
        _deliver(result, not no_record, f"{to_json(result) if as_json else result.text}\n")
    else:
        stream = loaded.start(order)
        try:
            _follow(stream, show=not as_json)
        finally:  # the run is kept even if the output cannot be written
            result = stream.cancel()
            _deliver(result, not no_record, f"{to_json(result)}\n" if as_json else "")
    if result.stop_reason == "error":
        tell(f"error: {result.stop_detail}")
    tell(summary(result))
    raise typer.Exit(STATUS.get(result.stop_reason, 0))
