"""Runs and explanations as the page draws them, served or exported."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokenglass.display.drawing import chance
from tokenglass.display.report import Report
from tokenglass.inspect import circumstances
from tokenglass.inspect.overview import overview
from tokenglass.runs.record import STOPS, Run
from tokenglass.runs.store.rows import question_of
from tokenglass.text.question import question_within
from tokenglass.text.sentences import aligned, sentences

SLIDERS = ("temperature", "top_k", "top_p", "min_p")
MOST_WORDS = 3000  # in a changed stretch that is compared word by word, which takes quadratic time


def run_data(run: Run) -> dict[str, Any]:
    seen, sources = overview(run, False), run.setting_sources
    # As text, because a seed may be too large for a JavaScript number.
    settings = [
        {"name": name, "value": json.dumps(value, ensure_ascii=False).removesuffix(".0"), "source": sources.get(name)}
        for name, value in vars(run.settings).items()
        if sources.get(name) != "endpoint"
    ]
    return {
        **{name: getattr(run, name) for name in ("id", "kind", "parent", "text", "reply", "steps", "digest")},
        **{name: getattr(run, name) for name in ("stop_reason", "stop_detail", "usage", "timing", "overruled")},
        "notices": [*run.notices, str(seen.loop)] if seen.loop else run.notices,
        "speed": circumstances.speed(run),
        "interventions": list(circumstances.intervened(run.request.interventions)),
        "is_chat": run.request.messages is not None,
        "reuse": " ".join(circumstances.reused(run.usage.cached_tokens, run.reuse)),
        "endpoint": run.exchange and run.exchange.endpoint,
        "model": run.model.name,
        "numerics": run.numerics,
        "foreign": not run.trusted,
        "question": question_within(question_of(run))[:200],
        "tags": run.request.tags or {},
        "settings": settings,
        "sampler": {name: getattr(run.settings, name) for name in SLIDERS},
        "context": run.settings.context if run.kind == "exact" else None,
        "prompt": {"ids": run.prompt.ids, "tokens": run.prompt.tokens, "parts": seen.parts},
        "left_out": run.request.left_out,
        "near_ties": None if seen.near_ties is None else [tie.step for tie in seen.near_ties],
        "chance": [chance(seen.logprob), chance(seen.final_logprob)] if run.kind == "exact" else None,
        "stop_meaning": STOPS.get(run.stop_reason),
    }


def _edits(a: Sequence[str], b: Sequence[str], by_word: bool) -> Iterator[tuple[str, str]]:
    for pair in aligned(a, b, autojunk=not by_word):
        old, new = map("".join, pair)
        if old == new:
            yield "same", old
            continue
        words = [] if by_word else [re.findall(r" ?\w+|\W", text) for text in (old, new)]
        if words and max(map(len, words)) <= MOST_WORDS:
            yield from _edits(words[0], words[1], True)
        else:
            space = " " if old[:1] == new[:1] == " " else ""
            yield from (("same", space), ("removed", old.removeprefix(space)), ("added", new.removeprefix(space)))


def diff(a: str, b: str) -> list[list[str]]:
    """Return [kind, text] pairs: `same` and `removed` join to A, and `same` and `added` to B."""
    merged: list[list[str]] = []
    for kind, text in _edits(sentences(a), sentences(b), by_word=False):
        if merged and merged[-1][0] == kind:
            merged[-1][1] += text
        elif text:
            merged.append([kind, text])
    return merged


def why_data(report: Report, runs: Sequence[Run]) -> dict[str, Any]:
    """Return what `why --json` prints, and for two runs how their prompts differ."""
    return report.to_data() | ({"diff": diff(*(run.prompt.text for run in runs))} if len(runs) == 2 else {})
