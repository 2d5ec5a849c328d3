"""One answer being written: logits, then the sampler, then the stop rules, a step at a time."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

import xxhash

from tokenglass.engine.task import Task, broken
from tokenglass.models.network import Logits
from tokenglass.runs.record import Alternative, Step
from tokenglass.sampling.draw import draw
from tokenglass.sampling.mask import Mask
from tokenglass.sampling.sampler import Distribution, StageTrace, apply_stages, distribution_of
from tokenglass.sampling.settings import Settings
from tokenglass.sampling.stages import Indices
from tokenglass.sampling.stopping import StopRules
from tokenglass.text.tokenizer import Tokenizer


class Generation(Task):
    """The task of writing one answer. `forced` maps a step to the token that it must take.

    `draft` predicts the answer. While it is right, many steps share one pass; it never changes the result.
    `on_trace` gets each step's stages, just before the step joins `steps`.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        settings: Settings,
        tokenizer: Tokenizer,
        token_ids: Indices,
        *,
        choice: int = 0,
        forced: Mapping[int, int] | None = None,
        draft: Sequence[int] = (),
        mask: Mask | None = None,
        on_trace: Callable[[StageTrace], object] | None = None,
    ) -> None:
        super().__init__([*prompt, *draft[: settings.max_tokens]][: settings.context], len(prompt) - 1)
        self.settings, self.choice, self.forced = settings, choice, dict(forced or {})
        self.steps: list[Step] = []
        self.mask, self._on_trace = mask, on_trace
        self.overruled: list[int] = []  # the steps at which the mask removed the best token
        self._rules = StopRules(prompt, settings, tokenizer)
        self.pieces = self._rules.pieces  # of text; they join to the answer
        self.began = self.opened = self.ended = time.perf_counter()
        self.prompt_length, self._tokenizer, self._token_ids = len(prompt), tokenizer, token_ids
        if settings.max_tokens == 0:
            self.stop("max_tokens")

    def accept(self, position: int, logits: Logits) -> bool:
        best = float(logits.max())
        if broken(best):
            self.stop("error", f"Step {len(self.steps)} failed. {self.broken_logits}")
            return False
        if (raw := distribution_of(logits, self._token_ids, best)) is None:
            self.stop("no_continuation")
            return False

        ids, settings, mask = self.progress.ids, self.settings, self.mask
        allowed = mask.allowed() if mask else None
        if mask and mask.failure:
            self.schema_failed = True
            self.stop("error", f"Step {len(self.steps)} failed. {mask.failure}")
            return False
        trace = apply_stages(raw.candidates, settings, ids[: position + 1], self.prompt_length, allowed)
        if (trace.all_banned or trace.stuck) and len(self.steps) not in self.forced:
            fate = "is banned" if trace.all_banned else "is banned or breaks the grammar"
            self.stop("no_continuation", f"Every token that the model allows here {fate}.")
            return False
        step = self._choose(raw, trace, logits)
        if not self.steps:
            self.opened = time.perf_counter()
        if self._on_trace:
            self._on_trace(trace)
        if trace.overruled is not None:
            self.overruled.append(len(self.steps))
        if mask:
            mask.advance(step.id)
        self.steps.append(step)
        reason = self._rules.push(step.id)
        if mask and mask.closed and reason not in ("end_token", "stop_string"):
            reason = "grammar_end"
        if reason:
            self.stop(reason, self._rules.stop_string)
            return False
        if ids[position + 1 : position + 2] == [step.id]:
            return True
        ids[position + 1 :] = [step.id]
        return False

    def _choose(self, raw: Distribution, trace: StageTrace, logits: Logits) -> Step:
        number, piece = len(self.steps), self._tokenizer.token
        drawn = draw(self.settings.seed, self.choice, number)
        token = self.forced[number] if number in self.forced else trace.token_at(drawn)
        probability, interval = trace.chance(token)
        logprob = raw.logprob(token)
        return Step(
            id=token,
            token=piece(token),
            logprob=logprob if logprob > -math.inf else None,
            top=tuple(Alternative(n, piece(n), raw.logprob(n)) for n in raw.top(self.settings.top_logprobs)),
            kept={"model": len(raw.candidates)} | {name: len(left) for name, left in trace.stages.items()},
            probability=probability,
            draw=drawn,
            interval=interval,
            logits_hash=xxhash.xxh3_64_hexdigest(logits.data),
            forced=number in self.forced,
        )

    @property
    def certain(self) -> int:
        return self.prompt_length + len(self.steps)

    @property
    def room(self) -> int:
        most = self.settings.context
        if self.settings.max_tokens is not None:
            most = min(most, self.prompt_length + self.settings.max_tokens - 1)
        return most - len(self.progress.ids)

    def stop(self, reason: str, detail: str | None = None) -> None:
        self._rules.finish()
        self.ended = time.perf_counter()
        if not self.steps:
            self.opened = self.ended
        super().stop(reason, detail)
