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


def _follow(stream: "Stream", show: bool) -> "Run":
    """However the answer ends, its record comes back, and what was shown is its whole text."""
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
    return run


def summary(run: "Run") -> str:
    steps, seconds = len(run.steps), run.timing.generation_seconds
    speed = f" at {(steps - 1) / seconds:.1f} tokens/s" if steps > 1 and seconds else ""
    seed = f", seed {run.settings.seed}" if run.settings.temperature else ""
    return (
        f"[run {run.id}: {run.usage.prompt_tokens} tokens in, {steps} out{speed}{seed}, stopped by {run.stop_reason}]"
    )


@app.command()
@options.with_settings(options.GENERATION)
def run(
    prompt: options.PromptArgument,
    *,
    settings: dict[str, Any],
    model: options.ModelOption = None,
    revision: options.RevisionOption = None,
    raw: options.RawOption = False,
    system: options.SystemOption = None,
    threads: options.ThreadsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run file instead of the answer.")] = False,
) -> None:
    """Answer a prompt, token by token.

    Settings left unset come from the model's generation_config.json.

    \b
    Example:
      tokenglass run "Why is the sky blue?" --temperature 0.7 --seed 1
    """
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw switches off. Use one of them.")
    text = options.prompt_text(prompt)

    from tokenglass.api.loading import load
    from tokenglass.runs.file import to_json

    loaded = load(model, revision=revision, threads=threads)
    if raw:
        stream = loaded.complete(text, stream=True, **settings)
    else:
        stream = loaded.chat(text, system=system, stream=True, **settings)
    result = _follow(stream, show=not as_json)
    if as_json:
        print(to_json(result))
    if result.stop_reason == "error":
        tell(f"error: {result.stop_detail}")
    tell(summary(result))
    raise typer.Exit(STATUS.get(result.stop_reason, 0))
