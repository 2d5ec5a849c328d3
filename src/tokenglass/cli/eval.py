import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import replacing
from tokenglass.cli import options, repeats
from tokenglass.cli.sample import MANY, BatchOption, open_for_many
from tokenglass.cli.terminal import progress_bar, tell, write_json, write_report

if TYPE_CHECKING:
    from tokenglass.evals.results import Evaluation

app = Typer()
SETTINGS = MANY | {"seed": Annotated[int | None, Option(help="Each case's seed is made from it. [default: 0]")]}
ABOUT_A_RESULT = {"result", "against", "why", "threshold", "csv", "junit", "force", "as_json"}


class OptionalAddress(repeats.CheckedCommand):
    """Gives a bare --ray its default address, since Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from tokenglass.cluster.connection import ADDRESS, LOCAL

        pairs = zip(args, [*args[1:], ""], strict=False)
        filled = [
            f"--ray={LOCAL}" if word == "--ray" and not (ADDRESS.fullmatch(after) or "://" in after) else word
            for word, after in pairs
        ]
        return super().parse_args(ctx, filled)


def _refuse_others(context: Context, allowed: set[str], flag: str) -> None:
    for option in context.command.params:
        if option.name not in allowed and context.params.get(option.name or "") not in (option.default, None, (), []):
            raise InputError(f"{flag} computes no answers, so {option.opts[0]} has no effect. Leave it out.")


def _list(as_json: bool) -> None:
    from tokenglass.display.report import console
    from tokenglass.evals.results import draw_listing, list_results

    results = list_results()
    if as_json:
        write_json([result.summary() for result in results])
    elif results:
        console().print(draw_listing(results))
    else:
        tell("There are no results yet. Make one with `tokenglass eval CASES`.")


def _check_outputs(paths: list[Path], cases: Path | None, force: bool) -> None:
    """Refuse, before the work, any file that could not be written after it."""
    if len({path.resolve() for path in [*paths, *filter(None, [cases])]}) < len(paths) + bool(cases):
        raise InputError("The cases, --csv and --junit need a file each. Give different names.")
    for path in paths:
        if path.is_dir() or not path.absolute().parent.is_dir():
            raise InputError(f"{path} cannot be written. Give a file's name, in a folder that exists.")
        if path.exists() and not force:
            raise InputError(f"{path} exists. Give another name, or overwrite it with --force.")


def _deliver(found: "Evaluation", csv: Path | None, junit: Path | None, as_json: bool) -> None:
    from tokenglass.evals import exports

    for path, write in ((csv, exports.write_csv), (junit, exports.write_junit)):
        if path:
            try:
                with replacing(path, "w", encoding="utf-8", newline="") as out:
                    write(found, out)
            except OSError as error:
                again = "" if found.home.scratch else f" Then write it with --result {found.id} --force."
                raise InputError(
                    f"{path} cannot be written ({error.strerror}). Check its space and permissions.{again}"
                ) from None
    if as_json:
        exports.write_json(found, sys.stdout)
    else:
        write_report(found, False)


@app.command("eval", cls=OptionalAddress)
@options.expanded
def main(
    invocation: Context,
    cases: Annotated[Path | None, Argument(metavar="CASES", help="A JSON Lines, CSV or YAML file.")] = None,
    *,
    n: Annotated[int, Option("--samples", "-n", help="Answers to each case.")] = 1,
    prompting: options.PromptOptions,
    check: Annotated[
        list[str] | None, Option(metavar="FILE:FUNCTION", help="A Python check for every case. Repeatable.")
    ] = None,
    allow_python: Annotated[bool, Option("--allow-python", help="Run the Python checks that cases name.")] = False,
    threshold: Annotated[float | None, Option(help="Exit with 1 if the pass rate is below this, from 0 to 1.")] = None,
    against: Annotated[
        str | None, Option(metavar="RESULT", help="Compare with an earlier result: an id, last, or a --json file.")
    ] = None,
    why: Annotated[int | None, Option(help="How many flipped cases to explain. [default: 5]")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a row for each sample.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite those files.")] = False,
    restart: Annotated[bool, Option("--restart", help="Begin afresh, though interrupted work could resume.")] = False,
    batch: BatchOption = None,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Use Ray workers: on this machine, or at auto or HOST:PORT.")
    ] = None,
    workers: Annotated[int | None, Option(help="How many Ray workers. [default: 2]")] = None,
    result: Annotated[str | None, Option("--result", metavar="RESULT", help="Report on a saved result.")] = None,
    listing: Annotated[bool, Option("--list", help="List the saved results.")] = False,
    no_record: Annotated[bool, Option("--no-record", help="Keep neither the result nor its runs.")] = False,
    as_json: options.JsonOption = False,
    settings: Annotated[dict[str, Any], options.OptionGroup(SETTINGS)],
    choice: options.AnyModelOptions,
) -> None:
    """Check a model's answers to many cases, and give the pass rate.

    At its simplest a case is {"prompt": "...", "contains": "..."}. Interrupted work resumes when the same command is
    run again. Exits with 1 if the rate is below the threshold, or a case ended in an error.

    \b
    Example:
      tokenglass eval cases.csv --temperature 0 --threshold 0.9
      tokenglass eval cases.csv --temperature 0 --system "Be brief." --against last
    """
    if listing:
        _refuse_others(invocation, {"listing", "as_json"}, "--list")
        return _list(as_json)
    if result is not None:
        _refuse_others(invocation, ABOUT_A_RESULT, "--result")
    elif cases is None:
        raise InputError("There is nothing to evaluate. Give a file of cases, --result or --list.")
    for flag, given, needed, other in (("--workers", workers, "--ray", ray), ("--why", why, "--against", against)):
        if given is not None and other is None:
            raise InputError(f"{flag} has no effect without {needed}. Add that, or leave it out.")
    if ray is not None and any(choice.remote.values()):
        raise InputError(
            "--ray spreads a local model, so it takes no endpoint options. For an endpoint, raise --batch."
        )
    _check_outputs([path for path in (csv, junit) if path], cases, force)

    from tokenglass.evals.checks import load_check
    from tokenglass.evals.evaluate import report_on
    from tokenglass.evals.pairing import EXPLAINED

    def model() -> Any:
        if ray is None:
            return open_for_many(choice, settings)
        count, context = 2 if workers is None else workers, settings.get("context")
        return stack.enter_context(tg.RayWorkers(choice.model, ray, workers=count, context=context, **choice.local))

    judging: dict[str, Any] = {"threshold": threshold, "against": against, "why": EXPLAINED if why is None else why}
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # Ray and Python checks print, and stdout is the result's
        try:
            if cases is None:
                found = report_on(result or "", **judging)
            else:
                found = tg.evaluate(
                    model,
                    cases,
                    n=n,
                    **prompting.read(choice.threads),
                    checks=[load_check(name) for name in check or []],
                    allow_python=allow_python,
                    record=not no_record,
                    restart=restart,
                    batch=batch,
                    progress=stack.enter_context(progress_bar("Evaluating")),
                    **judging,
                    **settings,
                )
        except KeyboardInterrupt:
            tell("Interrupted." if no_record else "Interrupted. The same command goes on from here.")
            raise
    _deliver(found, csv, junit, as_json)
    raise Exit(0 if found else 1)
