"""`tokenglass next`"""

from functools import partial
from typing import Annotated, Any

from typer import Option, Typer

from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

app = Typer()
FITTING = {
    "max_tokens": Annotated[int | None, Option(help="Leave this much room for an answer when cutting --doc.")],
    "context": options.GENERATION["context"],
}


@app.command("next")
@options.with_settings(options.SAMPLER | FITTING)
@options.with_any_model
def next_token(
    prompt: options.PromptArgument,
    *,
    choice: options.ModelChoice,
    settings: dict[str, Any],
    token: Annotated[
        list[str] | None, Option(help="Also report this token, by its text or as id:N. Repeatable.")
    ] = None,
    top: options.TopOption = 10,
    raw: options.RawOption = False,
    system: options.SystemOption = None,
    doc: options.DocOption = None,
    no_record: Annotated[bool, Option("--no-record", help="Keep an endpoint's reply out of the store.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Show the next token's distribution, raw and after the settings.

    The prompt is sent as `run` sends it.

    \b
    Example:
      tokenglass next --raw "The capital of France is" --top-p 0.9 --token " Lyon"
    """
    text = options.prompt_text(prompt)

    from tokenglass.inspect.next import next_token as look
    from tokenglass.prompt.retrieval.documents import read_documents

    documents = read_documents(doc or [])
    model = choice.open(context=settings.get("context"))
    if choice.endpoint is not None and not no_record:
        from tokenglass.runs.store import Store

        model.on_run = partial(Store().keep, experiment=True)  # for --offline; it is not listed, and is never `last`
    found = look(model, text, raw=raw, system=system, documents=documents, tokens=token or (), top=top, **settings)
    write_report(found, as_json)
