"""`tokenglass show`"""

from typing import Annotated

from typer import Option, Typer

from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

app = Typer()


@app.command()
def show(
    run: options.RunArgument,
    steps: Annotated[bool, Option("--steps", help="List every step too.")] = False,
    step: Annotated[int | None, Option(help="Lay this step open: logits, stages, intervals, draw. From 0.")] = None,
    inside: Annotated[
        bool, Option("--inside", help="Look inside the model as it predicts --step. [default step: 0]")
    ] = False,
    position: Annotated[int | None, Option(help="Look inside at this token of the prompt and answer. From 0.")] = None,
    layer: Annotated[int | None, Option(help="Look inside at each head of this layer. From 0.")] = None,
    top: Annotated[int | None, Option(help="How many of the best tokens to list.")] = None,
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
    """
    from tokenglass.explain.show import show as look

    view = look(
        run, step, steps=steps, inside=inside, position=position, layer=layer, top=top, model=model, threads=threads
    )
    write_report(view, as_json)
