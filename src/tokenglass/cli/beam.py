"""`tokenglass beam`"""

from typing import Annotated, Any

from typer import Option, Typer

from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

app = Typer()


@app.command()
@options.with_settings({name: options.GENERATION[name] for name in ("stop", "ignore_eos", "context")})
@options.with_model
def beam(
    prompt: options.PromptArgument,
    *,
    choice: options.ModelChoice,
    settings: dict[str, Any],
    width: Annotated[int, Option(help="How many continuations to follow, and to list.")] = 4,
    max_tokens: Annotated[int | None, Option(help="End a continuation after this many tokens. [default: 16]")] = None,
    raw: options.RawOption = False,
    system: options.SystemOption = None,
    doc: options.DocOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Search for the most probable whole continuations, beside greedy's.

    The prompt is sent as `run` sends it. Probabilities are the raw model's.

    \b
    Example:
      tokenglass beam --raw "The best way to learn is" --width 3 --stop .
    """
    text = options.prompt_text(prompt)

    from tokenglass.inspect.beam import beam as search
    from tokenglass.prompt.retrieval.documents import read_documents

    documents = read_documents(doc or [])
    found = search(
        choice.load(context=settings.get("context")),
        text,
        raw=raw,
        system=system,
        documents=documents,
        width=width,
        max_tokens=max_tokens,
        **settings,
    )
    write_report(found, as_json)
