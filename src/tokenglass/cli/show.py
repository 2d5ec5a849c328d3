from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report


def _refuse(why: str, **flags: Any) -> None:
    options.refuse(f"has no effect here. {why}", **flags)


def main(
    run: options.RunArgument,
    other: Annotated[
        str | None, Argument(metavar="OTHER", help="With --web or --html, a second run to compare with.")
    ] = None,
    steps: Annotated[bool, Option("--steps", help="List every step too.")] = False,
    step: Annotated[int | None, Option(help="Explain this step: logits, stages, intervals, draw. From 0.")] = None,
    inside: Annotated[
        bool, Option("--inside", help="Look inside the model as it predicts --step. [default step: 0]")
    ] = False,
    position: Annotated[int | None, Option(help="Look inside at this token of the prompt and answer. From 0.")] = None,
    layer: Annotated[int | None, Option(help="Look inside at each head of this layer. From 0.")] = None,
    top: Annotated[int | None, Option(help="How many of the best tokens to list.")] = None,
    web: Annotated[bool, Option("--web", help="Open it in the browser, and serve the page until Ctrl-C.")] = False,
    port: Annotated[int | None, Option(help="The port for --web. [default: any that is free]")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write it as one page that opens with no server.")] = None,
    force: Annotated[bool, Option("--force", help="Let --html overwrite a file.")] = False,
    model: Annotated[
        str | None, Option("--model", "-m", help="Where the run's model is. [default: as recorded]")
    ] = None,
    threads: options.ThreadsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show what a run was sent, what it wrote and how probable that was.

    \b
    Examples:
      tokenglass show last
      tokenglass show last --step 3
      tokenglass show last --step 3 --inside
      tokenglass show last --web
      tokenglass show before.json last --html report.html
    """
    if not web:
        _refuse("It goes with --web.", port=port)
    if html is None:
        _refuse("It goes with --html.", force=force)
    terminal: dict[str, Any] = {"steps": steps, "inside": inside, "position": position, "top": top}
    if not web and html is None:
        if other is not None:
            raise InputError("Two runs are shown with --web or --html. In the terminal, use `tokenglass why`.")
        return write_report(tg.show(run, step, layer=layer, model=model, threads=threads, **terminal), as_json)

    from tokenglass.cli import pages

    _refuse("It is for the terminal; leave it out.", **terminal, json=as_json)
    refs = [run] if other is None else [run, other]
    if html is not None:
        _refuse("--html writes the whole run to a file; leave it out.", web=web, step=step, layer=layer)
        if not other:
            _refuse("One run is written from its record.", model=model, threads=threads)
        return pages.write_page(refs, html, force, model, threads)
    if other:
        _refuse("Two runs open on their comparison; leave it out.", step=step, layer=layer)
    return pages.open_page(refs, step, layer, model, threads, port or 0)
