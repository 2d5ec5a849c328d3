"""Several models, prompts and system prompts on the same cases: an evaluation for each, and one table."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.api.embedding import ranker_for
from tokenglass.api.loading import load
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announcing, announcing_once
from tokenglass.base.validate import invalid
from tokenglass.display.drawing import one_line, percent, sections, table, title
from tokenglass.display.phrases import clipped, quoted
from tokenglass.display.report import TableReport
from tokenglass.evals.cases.case import Reading
from tokenglass.evals.cases.columns import Columns
from tokenglass.evals.cases.source import Cases, read_cases
from tokenglass.evals.drawing import breakdown, comparison, remarks
from tokenglass.evals.evaluate import evaluate
from tokenglass.evals.jobs import cache_limit, opened_model
from tokenglass.evals.pairing import EXPLAINED
from tokenglass.evals.results import FORMAT, Evaluation, ResultRef, open_result
from tokenglass.evals.resuming import LONGEST_LABEL, last_finished

MOST_VARIANTS = 100


@dataclass(frozen=True, repr=False)
class EvaluationMatrix(TableReport):
    """An evaluation for each variant. True if each of them is."""

    variants: tuple[Evaluation, ...]

    def __bool__(self) -> bool:
        return all(self.variants)

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.variants)

    def to_data(self) -> dict[str, Any]:
        return {"format": FORMAT, "variants": [result.to_data() for result in self.variants]}

    def _table_rows(self) -> Iterable[Any]:
        return ({"variant": result.head.label} | row for result in self for row in result._table_rows())

    def __rich__(self) -> RenderableType:
        scored = sorted({name for result in self for name in result.head.scores})
        headings = (
            ">pass rate",
            *(f">{one_line(name)}" for name in scored),
            ">points",
            ">95% interval",
            ">+",
            ">-",
            ">p",
        )
        grid, base = table("variant", *headings, "result"), self.variants[-1].against
        for result in self:
            means = (f"{result.head.scores[name]:.3f}" if name in result.head.scores else "" for name in scored)
            rate = percent(result.pass_rate or 0)
            grid.add_row(one_line(result.head.label or ""), rate, *means, *_difference(result), result.id)
        grid.columns[-1].no_wrap = True
        key = f"Each change is from result {base.id}, case by case: + got better, - got worse." if base else ""
        more = Text(one_line(f"{key} See a result's cases with: tokenglass eval --result ID".strip()), "dim")
        return sections(Group(grid, more), *map(_details, self))


def _difference(result: Evaluation) -> tuple[str, ...]:
    if not (paired := result.against):
        return ("",) * 5
    interval = " to ".join(f"{100 * end:+.1f}" for end in paired.interval)
    return (
        f"{100 * paired.difference:+.1f}",
        interval,
        f"{paired.better:,}",
        f"{paired.worse:,}",
        f"{paired.p_value:.2g}",
    )


def _details(result: Evaluation) -> RenderableType | None:
    explained = result.against and any(flip.verdict for flip in result.against.flips)
    parts = [
        *remarks(result),
        *breakdown(result),
        *(comparison(result.against) if result.against and explained else ()),
    ]
    return Group(title(one_line(result.head.label or "")), *parts) if parts else None


def _each(name: str, given: Sequence[Any] | None) -> list[Any]:
    if not isinstance(given, list | tuple | None):
        raise invalid(name, given, "a list")
    return list(dict.fromkeys(given or [None]))


def _opened(stack: ExitStack, model: Any, context: int | None) -> Any:
    if isinstance(model, str | os.PathLike | None):
        return load(model, context=context, cache_limit_bytes=cache_limit())
    return opened_model(model, stack)


def _distinct(names: Sequence[str]) -> list[str]:
    """Number the names if any two are alike."""
    return list(names) if len(set(names)) == len(names) else [f"{n}: {name}" for n, name in enumerate(names, 1)]


def _labels(results: Sequence[Evaluation], prompts: list[Any], systems: list[Any], prefix: str | None) -> list[str]:
    """Name each variant by what sets it apart."""
    models = [result.head.model for result in results[:: len(prompts) * len(systems)]]
    axes = (
        [Path(model).name for model in models],
        ["no template" if prompt is None else Path(prompt).name for prompt in prompts],
        ["no system prompt" if system is None else quoted(system, 30) for system in systems],
    )
    parts = product(*(_distinct(names) if names[1:] else [None] for names in axes))
    return [clipped(", ".join(filter(None, [prefix, *names])) or models[0], LONGEST_LABEL) for names in parts]


@announcing_once()
def evaluate_matrix(
    models: Sequence[Any],
    cases: Cases,
    *,
    prompts: Sequence[str | os.PathLike[str] | None] | None = None,
    systems: Sequence[str | None] | None = None,
    against: ResultRef | None = None,
    why: int | None = None,
    label: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> EvaluationMatrix:
    """Evaluate each model with each prompt template and each system prompt. `options` are those of `evaluate`.

    A model is a name, a model, or a function that gives one or `RayWorkers`. Those that are loaded here are in memory
    one at a time. Each variant is compared with `against`, or else with the first, and then no flip is explained unless
    `why` says how many.
    """
    each, templates, instructions = _each("models", models), _each("prompts", prompts), _each("systems", systems)
    if (count := len(each) * len(templates) * len(instructions)) > MOST_VARIANTS:
        raise InputError(f"That makes {count:,} variants, and the limit is {MOST_VARIANTS}. Give fewer.")
    if isinstance(cases, Iterator):
        cases = list(cases)
    elif isinstance(cases, str | os.PathLike) and Path(cases).exists() and not Path(cases).is_file():
        raise InputError(f"A matrix reads its cases several times, which {cases} does not allow. Give a plain file.")
    with announcing(False):
        for prompt in templates[1:]:  # so that a bad template is found before any work
            columns = Columns.of(options.get("columns"), prompt, options.get("by", ()), bool(options.get("target")))
            deque(read_cases(cases, Reading(columns, checked_elsewhere=True, graded=True)), 0)
    base = None if against is None else last_finished() if against == "last" else open_result(against)
    options |= {"why": why if why is not None else 0 if base is None else EXPLAINED}
    if ranker := ranker_for(options.get("embedder")):
        options["embedder"] = ranker.embedder
    results: list[Evaluation] = []

    def counting(done: int, total: int) -> None:
        if progress:
            progress(len(results) * total + done, count * total)

    for model in each:
        with ExitStack() as stack:
            opened = cache(partial(_opened, stack, model, options.get("context")))
            for prompt, system in product(templates, instructions):
                variant = {"prompt": prompt, "system": system, "against": base, "label": label, "in_matrix": True}
                results.append(evaluate(partial(opened), cases, progress=counting, **variant, **options))
                base = results[0] if base is None else base
            opened.cache_clear()
    for result, name in zip(results, _labels(results, templates, instructions, label), strict=True):
        result.save(replace(result.head, label=name, waiting=False))
    return EvaluationMatrix(tuple(results))
