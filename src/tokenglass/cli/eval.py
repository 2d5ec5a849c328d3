import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial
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
    from tokenglass.evals.exports import Results

app = Typer()
SETTINGS = MANY | {"seed": Annotated[int | None, Option(help="Each case's seed is made from it. [default: 0]")]}
ABOUT_A_RESULT = {"result", "against", "why", "threshold", "csv", "junit", "force", "as_json"}
ABOUT_A_RESULT |= {"fail_on_regression", "by"}
Texts = list[str] | None
_MODELS = Option("--model", "-m", metavar="MODEL", help=f"{options.MODEL_HELP} Repeatable.")
_TIMEOUT = Option(metavar="SECONDS", help="The time that a target or a silent endpoint may take. [default: 600; 120]")
MODELS = (
    options.LOADING
    | options.REMOTE
    | {"model": Annotated[Texts, _MODELS], "timeout": Annotated[float | None, _TIMEOUT]}
)
PROMPTS = options.PROMPTING | {"system": Annotated[Texts, Option(help="A system prompt. Repeatable.")]}


def _each(given: Texts) -> list[str | None]:
    return [*dict.fromkeys(given)] if given else [None]


def _models(model: Texts, **others: Any) -> list[options.ModelChoice]:
    return [options.ModelChoice(name, **others) for name in _each(model)]


def _prompts(system: Texts, **others: Any) -> list[options.PromptChoice]:
    return [options.PromptChoice(system=text, **others) for text in _each(system)]


def _columns(given: Texts) -> dict[str, str]:
    for pair in (pair for pair in given or () if not all(pair.partition("="))):
        raise InputError(
            f"--column cannot be {pair!r:.80}. Give a field and a header, such as --column prompt=question."
        )
    return options.one_each("--column", [pair.partition("=")[::2] for pair in given or ()])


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
    from tokenglass.evals.drawing import draw_listing
    from tokenglass.evals.results import list_results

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


def _deliver(found: "Results", csv: Path | None, junit: Path | None, as_json: bool) -> None:
    from tokenglass.evals import exports

    for path, write in ((csv, exports.write_csv), (junit, exports.write_junit)):
        if path:
            try:
                with replacing(path, "w", encoding="utf-8", newline="") as out:
                    write(found, out)
            except OSError as error:
                kept = [result.id for result in exports.each_of(found) if not result.home.scratch]
                again = f" Then write it with --result {' or '.join(kept)} --force." if kept else ""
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
    target: Annotated[
        str | None, Option(metavar="FILE:FUNCTION", help="Evaluate this function. The model answers its requests.")
    ] = None,
    prompt: Annotated[
        Texts, Option(metavar="FILE", help="A template with {{ column }} that makes each prompt. Repeatable.")
    ] = None,
    column: Annotated[Texts, Option(metavar="FIELD=HEADER", help="Read a field from this column. Repeatable.")] = None,
    n: Annotated[int, Option("--samples", "-n", help="Answers to each case.")] = 1,
    promptings: Annotated[list[options.PromptChoice], options.OptionGroup(PROMPTS, _prompts)],
    check: Annotated[
        list[str] | None, Option(metavar="FILE:FUNCTION", help="A Python check for every case. Repeatable.")
    ] = None,
    min_score: Annotated[float | None, Option(help="The least score with which a check passes. [default: 0.5]")] = None,
    grader: Annotated[str | None, Option(metavar="MODEL", help="The model that grades the cases' rubrics.")] = None,
    allow_python: Annotated[bool, Option("--allow-python", help="Run the Python checks that cases name.")] = False,
    threshold: Annotated[float | None, Option(help="Exit with 1 if the pass rate is below this, from 0 to 1.")] = None,
    against: Annotated[
        str | None, Option(metavar="RESULT", help="Compare with an earlier result: an id, last, or a --json file.")
    ] = None,
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 if a case that passed in --against now fails.")
    ] = False,
    why: Annotated[int | None, Option(help="How many flipped cases to explain. [default: 5]")] = None,
    by: Annotated[Texts, Option(metavar="COLUMN", help="Give the pass rate for each value of it. Repeatable.")] = None,
    label: Annotated[str | None, Option(help="A name for the result, shown in --list.")] = None,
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
    choices: Annotated[list[options.ModelChoice], options.OptionGroup(MODELS, _models)],
) -> None:
    """Check the answers of a model or an application to many cases, and give the pass rate.

    At its simplest a case is {"prompt": "...", "contains": "..."}. Interrupted work resumes when the same command is
    run again. Several models, prompts or system prompts give one table. Exits with 1 if the rate is below the
    threshold, a case regressed under --fail-on-regression, or a case ended in an error.

    \b
    Example:
      tokenglass eval cases.csv --temperature 0 --threshold 0.9
      tokenglass eval cases.csv --temperature 0 --system "Be brief." --against last
      tokenglass eval cases.csv --target app.py:answer --against last --fail-on-regression
      tokenglass eval cases.csv --prompt short.txt --prompt long.txt --column contains=expected
    """
    if listing:
        _refuse_others(invocation, {"listing", "as_json"}, "--list")
        return _list(as_json)
    if result is not None:
        _refuse_others(invocation, ABOUT_A_RESULT, "--result")
    elif cases is None:
        raise InputError("There is nothing to evaluate. Give a file of cases, --result or --list.")
    templates, (choice, *_), renamed = _each(prompt), choices, _columns(column)
    several = len(choices) * len(promptings) * len(templates) > 1
    needs = [("--workers", workers, "--ray", ray), ("--why", why, "--against", against or several or None)]
    for flag, given, needed, other in (*needs, ("--min-score", min_score, "--check", check or allow_python or None)):
        if given is not None and other is None:
            raise InputError(f"{flag} has no effect without {needed}. Add that, or leave it out.")
    more: dict[str, Any] = {} if min_score is None else {"min_score": min_score}
    if target is not None:
        options.refuse(
            "cannot answer a target, whose requests go to a model in this process.", ray=ray, endpoint=choice.endpoint
        )
        more["timeout"], choices = choice.timeout, [replace(one, timeout=None) for one in choices]
    if ray is not None and any(choice.remote.values()):
        raise InputError(
            "--ray spreads a local model, so it takes no endpoint options. For an endpoint, raise --batch."
        )
    _check_outputs([path for path in (csv, junit) if path], cases, force)

    from tokenglass.evals.evaluate import report_on
    from tokenglass.evals.judging import load_check

    def opened(one: options.ModelChoice) -> Any:
        if ray is None:
            return open_for_many(one, settings)
        count, context = 2 if workers is None else workers, settings.get("context")
        return tg.RayWorkers(one.model, ray, workers=count, context=context, **one.local)

    judging: dict[str, Any] = {"threshold": threshold, "against": against, "fail_on_regression": fail_on_regression}
    judging |= {"by": by or ()} | ({} if why is None else {"why": why})
    found: Results
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # Ray and Python checks print, and stdout is the result's
        try:
            if cases is None:
                found = report_on(result or "", **judging)
            else:
                more |= promptings[0].read(choice.threads) | judging | settings | {"target": target, "columns": renamed}
                more |= {"checks": [load_check(name) for name in check or []], "allow_python": allow_python, "n": n}
                more |= {"grader": grader, "label": label, "record": not no_record, "restart": restart, "batch": batch}
                more["progress"], models = (
                    stack.enter_context(progress_bar("Evaluating")),
                    [partial(opened, one) for one in choices],
                )
                if several:
                    del more["system"]
                    systems = [one.system for one in promptings]
                    found = tg.evaluate_matrix(models, cases, prompts=templates, systems=systems, **more)
                else:
                    found = tg.evaluate(models[0], cases, prompt=templates[0], **more)
        except KeyboardInterrupt:
            tell("Interrupted." if no_record else "Interrupted. The same command goes on from here.")
            raise
    _deliver(found, csv, junit, as_json)
    raise Exit(0 if found else 1)
