"""What surrounds the choices of a response: its id, the fingerprint, the usage and the remarks."""

import time
from collections.abc import Iterable, Sequence

from tokenglass.runs.record import LeftOut, Run
from tokenglass.server.openai.plan import ResponsePlan
from tokenglass.server.openai.responses import Choice, Completion, CompletionUsage, Remarks
from tokenglass.server.openai.served_model import ServedModel
from tokenglass.server.openai.unsupported import ignored_header


def remarks(notices: Iterable[str], left_out: Iterable[LeftOut] = ()) -> Remarks:
    return {
        "notices": list(dict.fromkeys(notices)),
        "left_out": [{"source": one.source, "name": one.name, "reason": one.reason} for one in left_out],
    }


def _usage(plan: ResponsePlan, runs: Sequence[Run]) -> CompletionUsage:
    """Add up the usage. Each prompt counts once, and one that was scored has no cached tokens."""
    prompts = [run.usage for run in runs if run.choice == 0]
    sent, written = sum(usage.prompt_tokens for usage in prompts), sum(run.usage.completion_tokens for run in runs)
    cached = 0 if plan.echo and plan.logprobs else sum(usage.cached_tokens for usage in prompts)
    return {
        "prompt_tokens": sent,
        "completion_tokens": written,
        "total_tokens": sent + written,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class Envelope:
    def __init__(self, served: ServedModel, plan: ResponsePlan, run_id: str) -> None:
        self._plan = plan
        self.headers = {"x-request-id": run_id} | ignored_header(plan.ignored)
        notices = (notice for prepared in plan.prompts for notice in prepared.notices)
        self._remarks, self._opened = remarks(notices, plan.prompts[0].prompt.left_out), False
        self._head: Completion = {
            "id": run_id,
            "object": plan.kind,
            "created": int(time.time()),
            "model": served.name,
            "system_fingerprint": served.fingerprint,
            "choices": [],
        }
        if plan.include_usage:
            self._head["usage"] = None

    def whole(self, choices: list[Choice], runs: Sequence[Run]) -> Completion:
        return {**self._head, "choices": choices, "usage": _usage(self._plan, runs), "tokenglass": self._remarks}

    def chunk(self, choice: Choice) -> Completion:
        chunk: Completion = {**self._head, "choices": [choice]}
        if not self._opened:
            chunk["tokenglass"], self._opened = self._remarks, True
        return chunk

    def usage_chunk(self, runs: Sequence[Run]) -> Completion:
        return {**self._head, "usage": _usage(self._plan, runs)}
