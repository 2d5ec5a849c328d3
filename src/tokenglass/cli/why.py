from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import progress_bar, write_report

if TYPE_CHECKING:
    from tokenglass.display.report import Report


def investigate(run: "str | tg.Run", other: "str | tg.Run | None", *, record: bool, **given: Any) -> "Report":
    """Run `why` under a progress bar, and store its experiments if `record`."""
    with progress_bar() as progress:
        result = tg.why(run, other, progress=progress, **given)
    store = tg.Store()
    for experiment in result.runs if record else []:
        if not store.keep(experiment, experiment=True):
            break  # it has said why, and once is enough
    return result


def main(
    run: options.RunArgument,
    other: Annotated[str | None, Argument(metavar="OTHER", help="A second run, to compare with.")] = None,
    *,
    focus: Annotated[str | None, Option(metavar="TEXT", help="Ask about these words of an answer.")] = None,
    first_fork: Annotated[
        bool, Option("--first-fork", help="Ask about the first token that differs, not the words that moved most.")
    ] = False,
    narrow: Annotated[
        str | None,
        Option(metavar="PART", help="Of one run, the part to cut into sentences. [default: the weightiest]"),
    ] = None,
    inside: Annotated[
        bool, Option("--inside", help="Show which layers, positions and heads carry the change, by patching.")
    ] = False,
    budget: Annotated[
        int | None,
        Option(help="The most experiments; requests with --ask; patches with --inside. [default: 64; 200; by length]"),
    ] = None,
    ask: Annotated[
        str | None, Option(metavar="URL", help="Of two observed runs, find the cause by asking this endpoint.")
    ] = None,
    key_env: options.KeyEnvOption = None,
    timeout: options.TimeoutOption = None,
    model: Annotated[
        list[str] | None, Option("--model", "-m", metavar="MODEL", help="Where a run's model is now. Repeatable.")
    ] = None,
    threads: options.ThreadsOption = None,
    no_record: Annotated[bool, Option("--no-record", help="Keep the experiments out of the store.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Say why two answers differ, or what one answer rests on.

    Of two runs, it finds the words that the changed inputs moved, and swaps those inputs and then their edits until
    it has the few that decide. Of one, it leaves each part of the context out. Every experiment is a run that
    `show` opens.

    \b
    Example:
      tokenglass why before.json last --focus 750
      tokenglass why last
      tokenglass why before.json last --inside
      tokenglass why before.json last --ask http://localhost:8080/v1
    """
    local = {"model": model, "first_fork": first_fork, "narrow": narrow, "threads": threads, "inside": inside}
    remote = {"ask": ask, "key_env": key_env, "timeout": timeout}
    write_report(investigate(run, other, record=not no_record, focus=focus, budget=budget, **local, **remote), as_json)
