from functools import partial
from typing import Annotated, Any

from typer import Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

SETTINGS = options.SAMPLER | {
    "max_tokens": Annotated[int | None, Option(help="Leave this much room for an answer when cutting --doc.")],
    "context": options.ContextOption,
}


def main(
    prompt: options.PromptArgument,
    *,
    token: Annotated[
        list[str] | None, Option(help="Also report this token, by its text or as id:N. Repeatable.")
    ] = None,
    top: Annotated[int, Option(help="How many of the best tokens to list.")] = 10,
    prompting: options.PromptOptions,
    no_record: Annotated[bool, Option("--no-record", help="Keep an endpoint's reply out of the store.")] = False,
    as_json: options.JsonOption = False,
    interventions: options.InterventionOptions,
    choice: options.AnyModelOptions,
    settings: Annotated[dict[str, Any], options.OptionGroup(SETTINGS)],
) -> None:
    """Show the next token's distribution, raw and after the settings.

    The prompt is sent as `run` sends it.

    \b
    Example:
      tokenglass next --raw "The capital of France is" --top-p 0.9 --token " Lyon"
    """
    options.refuse("speeds up an answer, and next writes none. Leave it out.", draft=choice.draft)
    text, request = options.prompt_text(prompt), prompting.read(choice.threads)
    model = choice.open(context=settings.get("context"))
    if choice.endpoint is not None and not no_record:
        model.on_run = partial(tg.Store().keep, experiment=True)  # for --offline; it is not listed, and is never `last`
    write_report(
        tg.next_token(model, text, tokens=token or (), top=top, interventions=interventions, **request, **settings),
        as_json,
    )
