"""What surrounds the choices of a response: its id, the fingerprint, the usage and the remarks."""

import time
from collections.abc import Iterable, Sequence
from itertools import chain

from tokenglass.runs.record import LeftOut, Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.openai.plan import ResponsePlan
from tokenglass.server.openai.responses import Choice, Completion, CompletionUsage, Remarks
from tokenglass.server.openai.unsupported import ignored_header
from tokenglass.server.run_writer import RunWrite, not_recorded
from tokenglass.server.served_model import ServedModel


def remarks(notices: Iterable[str], left_out: Iterable[LeftOut] = (), writes: Iterable[RunWrite] = ()) -> Remarks:
    missing = not_recorded(writes)
    made: Remarks = {
        "notices": list(dict.fromkeys([*notices, *missing.values()])),
        "left_out": [{"source": one.source, "name": one.name, "reason": one.reason} for one in left_out],
    }
    return {**made, "not_recorded": list(missing)} if missing else made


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
    def __init__(self, served: ServedModel, active: ActiveRequest, plan: ResponsePlan, run_id: str) -> None:
        self._active, self._plan = active, plan
        self.headers = {"x-request-id": run_id} | ignored_header(plan.ignored)
        self._said: Remarks | None = None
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

    def remarks(self) -> Remarks:
        active, prompts = self._active, self._plan.prompts
        noted = [*(prepared.notices for prepared in prompts), *(run.notices for run in active.runs)]
        return remarks(chain(*noted), prompts[0].prompt.left_out, active.writes)

    def whole(self, choices: list[Choice]) -> Completion:
        return {**self.usage_chunk(), "choices": choices, "tokenglass": self.remarks()}

    def chunk(self, choice: Choice) -> Completion:
        """Wrap a choice. The first chunk has the remarks, and one that ends a choice has them if they have changed."""
        chunk: Completion = {**self._head, "choices": [choice]}
        if (self._said is None or choice["finish_reason"]) and (now := self.remarks()) != self._said:
            chunk["tokenglass"] = self._said = now
        return chunk

    def usage_chunk(self) -> Completion:
        return {**self._head, "usage": _usage(self._plan, self._active.runs)}
