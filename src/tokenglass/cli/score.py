from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import read_text
from tokenglass.cli import options
from tokenglass.cli.terminal import progress_bar, tell, write_report


def main(
    texts: Annotated[
        list[str] | None, Argument(metavar="TEXT", help="One text or several, or - to read one from stdin.")
    ] = None,
    *,
    file: Annotated[
        list[Path] | None, Option(callback=options.wildcards, help="Score this file's text. Repeatable.")
    ] = None,
    after: Annotated[str | None, Option(help="A prefix that is read and not scored, or - for stdin.")] = None,
    chat: Annotated[bool, Option("--chat", help="The prefix is a question, and each text an answer to it.")] = False,
    system: options.SystemOption = None,
    think: options.ThinkOption = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Measure the distance from this model, which has the same tokens.")
    ] = None,
    context: Annotated[int | None, Option(help="A longer text is read in windows of this size.")] = None,
    as_json: options.JsonOption = False,
    interventions: options.InterventionOptions,
    choice: options.ModelOptions,
) -> None:
    """Show how probable a model finds a text, or each of several.

    \b
    Examples:
      tokenglass score "The cat sat on the mat."
      tokenglass score --after "The capital of France is" " Paris" " Lyon"
      tokenglass score --file essay.txt --against HuggingFaceTB/SmolLM2-135M-Instruct
    """
    arguments = texts or []
    if not arguments and not file:
        raise InputError("There is nothing to score. Give a text, - for stdin, or --file.")
    if [*arguments, after].count("-") > 1:
        raise InputError("Standard input can be read once. Give - in one place.")
    for name in filter(options.names_a_file, arguments):
        tell(f"{name} is scored as text. To score the file of that name, use --file.")
    given = [*map(options.prompt_text, arguments), *map(read_text, file or [])]
    for path, text in zip(file or [], given[len(arguments) :], strict=True):
        if not text:
            raise InputError(f"{path} is empty, so there is nothing to score. Give another file.")
    prefix = None if after is None else options.prompt_text(after)

    model = choice.load(context=context)
    shared: dict[str, Any] = {"threads": choice.threads, "skip_memory_check": choice.skip_memory_check}
    other = None if against is None else options.ModelChoice(against, **shared).load(context=context)
    with progress_bar("Scoring") as show:
        found = tg.score(
            model,
            given,
            after=prefix,
            chat=chat,
            system=system,
            think=think,
            against=other,
            context=context,
            interventions=interventions,
            progress=show,
        )
    write_report(found, as_json)
