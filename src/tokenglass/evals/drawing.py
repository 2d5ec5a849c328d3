"""How an evaluation prints."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.wording import counted
from tokenglass.display.drawing import one_line, percent, sections, table, title
from tokenglass.display.phrases import quoted
from tokenglass.evals.result_db import CaseResult, Paired

if TYPE_CHECKING:
    from tokenglass.evals.results import Evaluation

SHOWN = 10


def rate_line(result: "Evaluation") -> str:
    if result.pass_rate is None or result.interval is None:
        return "No case is done yet."
    totals, (low, high) = result.totals, result.interval
    counts = f"{totals.passed:,} of {counted(totals.done, 'case')}"
    if totals.samples > totals.done - totals.errors:
        counts = f"{totals.passed:,} of {totals.samples:,} samples, in {counted(totals.done, 'case')}"
    return f"Pass rate {percent(result.pass_rate)} (95% interval {percent(low)} to {percent(high)}): {counts}."


def _remarks(result: "Evaluation") -> Iterator[Text]:
    totals, threshold = result.totals, result.head.threshold
    if threshold is not None:
        verb, colour = ("meets", "green") if result.meets_threshold else ("is below", "red")
        yield Text(f"That {verb} the threshold of {percent(threshold)}.", colour)
    if not result.finished:
        yield Text(f"Still to do: {counted(totals.cases - totals.done, 'case')}. Run the same command again.", "yellow")
    if totals.errors:
        yield Text(f"Errors, which count as failures: {totals.errors:,}. The same command tries them again.", "red")
    if totals.cut:
        yield Text(f"Answers cut short by max_tokens or the context: {totals.cut:,}.", "yellow")


def _failure(case: CaseResult) -> tuple[str, str, str, str]:
    if case.error is not None:
        return one_line(case.name), "error", "", one_line(case.error)
    sample = next((sample for sample in case.samples if not sample.passed), case.samples[0])
    told = f"{quoted(sample.text.strip(), 60)} {one_line('; '.join(sample.failures))}"
    return one_line(case.name), f"{sum(s.passed for s in case.samples)}/{len(case.samples)}", one_line(sample.run), told


def _failures(result: "Evaluation") -> RenderableType | None:
    failed, grid = list(result.results(limit=SHOWN + 1, failed=True)), table("case", ">passed", "run", "answer")
    for case in failed[:SHOWN]:
        grid.add_row(*_failure(case))
    more = [Text("More failed: --json, --csv and --junit have every case.", "dim")] * (len(failed) > SHOWN)
    return Group(title("Failed"), grid, *more) if failed else None


def _comparison(paired: Paired) -> Iterator[RenderableType]:
    low, high = paired.interval
    yield title(f"Against {one_line(paired.id)}, on {counted(paired.pairs, 'case')}")
    yield Text(
        f"{percent(paired.before)} → {percent(paired.now)}: {100 * paired.difference:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}). "
        f"{paired.better:,} better, {paired.worse:,} worse; sign test p = {paired.p_value:.2g}."
    )
    if paired.only_before or paired.only_now:
        yield Text(f"Left out, with no answer on the other side: {paired.only_before:,} then, {paired.only_now:,} now.")
    shown = [flip for n, flip in enumerate(paired.flips) if n < SHOWN or flip.verdict]
    for flip in shown:
        change = f"{flip.before:.0%} → {flip.now:.0%}", "red" if flip.now < flip.before else "green"
        runs = one_line(f"  tokenglass why {flip.run_before} {flip.run_now}"), "dim"
        yield Text.assemble("\n", one_line(flip.name), "  ", change, runs)
        if flip.verdict:
            yield Text(one_line(flip.verdict))
    if hidden := paired.better + paired.worse - len(shown):
        yield Text(f"\nand {hidden:,} more (see --json)", "dim")


def draw_evaluation(result: "Evaluation") -> RenderableType:
    head = result.head
    settings = "".join(f", {name} {value}" for name, value in head.settings.items())
    observed = ", observed at an endpoint" * (head.kind != "exact")
    return sections(
        Group(title(rate_line(result)), *_remarks(result)),
        _failures(result),
        Group(*_comparison(head.against)) if head.against else None,
        Text(one_line(f"result {head.id}: {head.model}{observed}{settings}"), "dim"),
    )


def draw_listing(results: Sequence["Evaluation"]) -> RenderableType:
    grid = table("result", "started", ">pass rate", ">cases", "file", "model")
    for result in results:
        head, totals = result.head, result.totals
        started = f"{datetime.fromisoformat(head.started).astimezone():%Y-%m-%d %H:%M}"
        rate = "" if totals.pass_rate is None else percent(totals.pass_rate)
        cases = f"{totals.done:,}" + f" of {totals.cases:,}" * (not result.finished)
        grid.add_row(head.id, started, rate, cases, one_line(head.source), one_line(head.model))
    return sections(grid)
