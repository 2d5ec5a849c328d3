from typing import Annotated

from typer import Exit, Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report

RunModelOption = Annotated[
    str | None, Option("--model", "-m", help="Where the run's model is now. [default: where the run says]")
]


def main(
    run: options.RunArgument,
    *,
    model: RunModelOption = None,
    threads: options.ThreadsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Compute a run again and verify every step.

    Exits with 1 at the first difference, and names it. A run that was observed at an endpoint is played back instead.

    \b
    Example:
      tokenglass replay last
      tokenglass replay run.json -m ./my-model
    """
    result = tg.replay(run, model, threads=threads)
    write_report(result, as_json)
    raise Exit(0 if result.ok else 1)
