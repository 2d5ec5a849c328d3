from functools import partial
from typing import Annotated, Any

from typer import Exit, Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import progress_bar, write_report

MANY: dict[str, Any] = options.GENERATION | {
    "max_tokens": Annotated[int | None, Option(help="Stop an answer after this many tokens. [default: 256]")]
}
SETTINGS = {name: option for name, option in MANY.items() if name != "temperature"}
BatchOption = Annotated[int | None, Option(help="Answers under way at a time. [default: 32, or 4 at an endpoint]")]


def open_for_many(choice: options.ModelChoice, settings: dict[str, Any]) -> Any:
    from tokenglass.evals.jobs import cache_limit

    return choice.open(context=settings.get("context"), cache_limit_bytes=cache_limit())


def main(
    prompt: options.PromptArgument,
    *,
    n: Annotated[int, Option("--samples", "-n", help="Answers at each temperature.")] = 20,
    temperature: Annotated[list[float] | None, Option(help="0 is greedy. Repeatable.")] = None,
    prompting: options.PromptOptions,
    batch: BatchOption = None,
    no_record: Annotated[bool, Option("--no-record", help="Keep these runs out of the store.")] = False,
    as_json: options.JsonOption = False,
    settings: Annotated[dict[str, Any], options.OptionGroup(SETTINGS)],
    choice: options.AnyModelOptions,
) -> None:
    """Answer one prompt many times, and count the answers.

    Each distinct answer stands beside its exact probability. At temperature 0, it reports whether an endpoint repeats
    itself, and where its answers part.

    \b
    Example:
      tokenglass sample "Name one colour." -n 50 --temperature 0.5 --temperature 1
    """
    text, request = options.prompt_text(prompt), prompting.read(choice.threads)

    from tokenglass.runs.store.batch_writer import in_batches, keep_together

    model = open_for_many(choice, settings)
    with progress_bar("Sampling") as show, in_batches(partial(keep_together, tg.Store())) as keep:
        on_run = None if no_record else keep
        found = tg.sample(
            model, text, n, temperature=temperature, batch=batch, on_run=on_run, progress=show, **request, **settings
        )
    write_report(found, as_json)
    raise Exit(int(any(tally.failed for tally in found.temperatures)))
