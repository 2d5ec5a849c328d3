from typing import Annotated

from typer import Argument, Option

from tokenglass.cli import options
from tokenglass.cli.replay import RunModelOption


def main(
    run: options.RunArgument,
    step: Annotated[int, Argument(metavar="STEP", help="The step to change, counted from 0.")],
    token: Annotated[str, Argument(metavar="TOKEN", help='The token to take: its text, as in " red", or id:N.')],
    *,
    max_tokens: Annotated[int | None, Option(help="Stop after this many tokens. [default: the run's]")] = None,
    model: RunModelOption = None,
    threads: options.ThreadsOption = None,
    no_record: Annotated[bool, Option("--no-record", help="Keep the new run out of the store.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the run file instead of the answer.")] = False,
) -> None:
    """Force another token at one step of a run, and go on from there.

    The new run keeps the prompt, settings and seed, and names its parent.

    \b
    Example:
      tokenglass branch last 3 " blue"
    """
    from tokenglass.cli.answering import conclude, follow
    from tokenglass.explain.branch import start_branch

    result = follow(start_branch(run, step, token, model, max_tokens, threads), not no_record, as_json)
    conclude(result, f", branched from {result.parent} at step {step}")
