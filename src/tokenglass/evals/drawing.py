"""How an evaluation's result, and a list of them, look in a terminal."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Protocol

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.wording import counted, local_time
from tokenglass.display.drawing import one_line, percent, sections, table, title
from tokenglass.display.phrases import clipped, quoted
from tokenglass.evals import result_db
from tokenglass.evals.result_db import CaseResult, Head, Paired, Totals

SHOWN, SHOWN_GROUPS = 10, 30


class Result(Protocol):
    """What is drawn of an `Evaluation`."""

    head: Head

    @property
    def totals(self) -> Totals: ...
    @property
    def finished(self) -> bool: ...
    @property
    def meets_threshold(self) -> bool: ...
    @property
    def regressed(self) -> bool: ...
    def results(self, offset: int = 0, limit: int | None = None, failed: bool = False) -> Iterator[CaseResult]: ...
    def by(self, column: str) -> list[result_db.Group]: ...


def rate_line(result: Result) -> str:
    if (totals := result.totals).pass_rate is None or totals.interval is None:
        return "No case is done yet."
    low, high = totals.interval
    counts = f"{totals.passed:,} of {counted(totals.done, 'case')}"
    if totals.samples > totals.done - totals.errors:
        counts = f"{totals.passed:,} of {totals.samples:,} samples, in {counted(totals.done, 'case')}"
    return f"Pass rate {percent(totals.pass_rate)} (95% interval {percent(low)} to {percent(high)}): {counts}."


def regression_line(head: Head) -> str:
    if head.against is None:
        return "No case could be compared with the earlier result, so a regression cannot be ruled out."
    if count := head.against.regressions:
        return f"Regressions: {counted(count, 'case')} passed in result {head.against.id} and not now."
    return f"No regression: every case that passed in result {head.against.id} still does."


def remarks(result: Result) -> Iterator[Text]:
    totals, threshold = result.totals, result.head.threshold
    if threshold is not None:
        verb, colour = ("meets", "green") if result.meets_threshold else ("is below", "red")
        yield Text(f"That {verb} the threshold of {percent(threshold)}.", colour)
    if result.head.fail_on_regression:
        yield Text(one_line(regression_line(result.head)), "red" if result.regressed else "green")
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


def _failures(result: Result) -> RenderableType | None:
    failed, grid = list(result.results(limit=SHOWN + 1, failed=True)), table("case", ">passed", "run", "answer")
    for case in failed[:SHOWN]:
        grid.add_row(*_failure(case))
    more = [Text("More failed: --json, --csv and --junit have every case.", "dim")] if len(failed) > SHOWN else []
    return Group(title("Failed"), grid, *more) if failed else None


def comparison(paired: Paired) -> Iterator[RenderableType]:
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
        short = flip.focus and flip.focus.isprintable() and len(flip.focus) <= 40 and not flip.focus.startswith("-")
        focus = f" --focus {shlex.quote(flip.focus or '')}" if short else ""
        command = (
            f"  tokenglass why {flip.run_before} {flip.run_now}{focus}" if flip.run_before and flip.run_now else ""
        )
        runs = one_line(command), "dim"
        yield Text.assemble("\n", one_line(flip.name), "  ", change, runs)
        if flip.verdict:
            yield Text(one_line(flip.verdict))
    if hidden := paired.better + paired.worse - len(shown):
        yield Text(f"\nand {hidden:,} more (see --json)", "dim")


def breakdown(result: Result) -> Iterator[RenderableType]:
    for column in result.head.by:
        grid, groups = table(one_line(column).lstrip(">"), ">cases", ">pass rate", ">95% interval"), result.by(column)
        for group in groups[:SHOWN_GROUPS]:
            value = Text("(none)", "dim") if group.value is None else one_line(clipped(group.value, 60))
            grid.add_row(value, f"{group.cases:,}", percent(group.pass_rate), " to ".join(map(percent, group.interval)))
        more = [Text(f"and {len(groups) - SHOWN_GROUPS:,} more (see --json)", "dim")] if groups[SHOWN_GROUPS:] else []
        yield Group(grid, *more)


def _facts(head: Head) -> dict[str, str]:
    given = {name: quoted(value, 30) if name == "system" else value for name, value in head.variant.items()}
    given |= {"samples": str(head.samples_per_case)} if head.samples_per_case > 1 else {}
    return given | {name: str(value) for name, value in head.settings.items()}


def drawn(result: Result) -> RenderableType:
    head = result.head
    settings = "".join(f", {name} {value}" for name, value in head.settings.items())
    observed, label = (
        "" if head.kind == "exact" else ", observed at an endpoint",
        f" ({head.label})" if head.label else "",
    )
    scores = (Text(one_line(f"Mean score on {name}: {mean:.3f}")) for name, mean in head.scores.items())
    return sections(
        Group(title(rate_line(result)), *scores, *remarks(result)),
        *breakdown(result),
        _failures(result),
        Group(*comparison(head.against)) if head.against else None,
        Text(one_line(f"result {head.id}{label}: {head.model}{observed}{settings}"), "dim"),
    )


def _differences(heads: Sequence[Head]) -> Iterator[str]:
    """Say of each result what it has that not all the results on its file have."""
    facts, shared = [_facts(head) for head in heads], dict[str, set[tuple[str, str]]]()
    for head, own in zip(heads, facts, strict=True):
        shared[head.source] = shared.get(head.source, {*own.items()}) & own.items()
    for head, own in zip(heads, facts, strict=True):
        yield ", ".join(f"{name} {value}" for name, value in own.items() if (name, value) not in shared[head.source])


def draw_listing(results: Sequence[Result]) -> RenderableType:
    heads = [result.head for result in results]
    more = {"label": [head.label or "" for head in heads], "what differs": list(_differences(heads))}
    more = {name: cells for name, cells in more.items() if any(cells)}
    grid = table("result", "started", ">pass rate", ">cases", "file", "model", *more)
    for n, result in enumerate(results):
        head, totals = result.head, result.totals
        rate = "" if totals.pass_rate is None else percent(totals.pass_rate)
        cases = f"{totals.done:,}" if result.finished else f"{totals.done:,} of {totals.cases:,}"
        texts = head.source, head.model, *(cells[n] for cells in more.values())
        grid.add_row(head.id, local_time(head.started), rate, cases, *map(one_line, texts))
    grid.columns[0].no_wrap = True
    return sections(grid)
