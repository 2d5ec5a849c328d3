from typing import Annotated, Any

from typer import Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

SETTINGS = {name: options.GENERATION[name] for name in ("stop", "ignore_eos", "context")}


def main(
    prompt: options.PromptArgument,
    *,
    width: Annotated[int, Option(help="How many continuations to follow, and to list.")] = 4,
    max_tokens: Annotated[int | None, Option(help="End a continuation after this many tokens. [default: 16]")] = None,
    prompting: options.PromptOptions,
    as_json: options.JsonOption = False,
    choice: options.ModelOptions,
    settings: Annotated[dict[str, Any], options.OptionGroup(SETTINGS)],
) -> None:
    """Search for the most probable whole continuations, beside greedy's.

    The prompt is sent as `run` sends it. Probabilities are the raw model's.

    \b
    Example:
      tokenglass beam --raw "The best way to learn is" --width 3 --stop .
    """
    text, request = options.prompt_text(prompt), prompting.read(choice.threads)
    model = choice.load(context=settings.get("context"))
    write_report(tg.beam(model, text, width=width, max_tokens=max_tokens, **request, **settings), as_json)
