"""The training loop: step, and now and then test, write a sample and save."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from tokenglass.base.errors import TokenglassError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.notices import announce
from tokenglass.train.curve import Check, Curve, OnStep, Point, register, write_curve
from tokenglass.train.measures import HeldOut, held_out_result
from tokenglass.train.output import Output
from tokenglass.train.transformer.saving import save
from tokenglass.train.transformer.step_report import MOST_PAIRS, Pair, StepReport, TensorUpdate
from tokenglass.train.transformer.trainer import Trainer

CHECKS, MOST_APART = 10, 200  # in a training; steps
WORTH_THREADS = 2e8  # parameters times positions, in a step
WORK_PER_SAVE = 10  # a large model is saved less often, so that saving stays a small part of the time


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    """Set torch's threads, and afterwards restore the caller's threads and random state."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def limit_threads(trainer: Trainer) -> None:
    """Use one thread for a tiny model, where threads would wait longer than they compute."""
    positions = sum(len(example.inputs) for example in trainer.batch(1))
    if positions * sum(parameter.numel() for parameter in trainer.model.parameters()) < WORTH_THREADS:
        torch.set_num_threads(1)


class TrainingLoop:
    def __init__(self, trainer: Trainer, start: Curve, output: Output | None, progress: OnStep | None) -> None:
        self.trainer, self.start, self.output, self.progress = trainer, start, output, progress
        self.points, self.checks = list(start.points), list(start.checks)
        self.saved, self.save_due = len(start.points), 0.0  # a step; a time
        self.held_out: HeldOut | None = None

    def so_far(self) -> Curve:
        return replace(self.start, points=tuple(self.points), checks=tuple(self.checks))

    def _require_finite(self, finite: bool, step: int) -> None:
        if not finite:
            kept = f"The checkpoint of step {self.saved:,} is kept" if self.saved else "Nothing was saved"
            raise TokenglassError(
                f"The loss turned NaN or infinite at step {step:,}, so training stopped. {kept}. "
                f"Start again with a --learning-rate below {self.trainer.job.config.learning_rate:g}."
            )

    def step(self) -> Point:
        point = self.trainer.measure(len(self.points) + 1)
        self._require_finite(math.isfinite(point.loss + point.gradient_norm), point.step)
        with interrupts_deferred():
            self.trainer.update(point)
            self.points.append(point)
        return point

    def explained_step(self) -> StepReport:
        trainer, job = self.trainer, self.trainer.job
        batch = trainer.batch(len(self.points) + 1)
        before, weights = trainer.test(batch), {name: p.detach().clone() for name, p in trainer.parameters.items()}
        point, after, shown = self.step(), trainer.test(batch), batch[0]
        self._require_finite(math.isfinite(sum(after)), point.step)
        ids, places = tuple(shown.ids.tolist()), (np.flatnonzero(shown.learned) + 1).tolist()
        changes = ((name, p, (p.detach() - weights[name]).abs()) for name, p in trainer.parameters.items())
        return StepReport(
            step=point.step,
            examples=len(batch),
            targets=len(before),
            ids=ids,
            tokens=tuple(map(job.encoder.tokenizer.token, ids)),
            unlearned=len(shown.targets) - len(places),
            pairs=tuple(Pair(ids[:at], ids[at], before[n], after[n]) for n, at in enumerate(places[:MOST_PAIRS])),
            vocabulary=trainer.model.config.vocab_size,
            loss=math.fsum(before) / len(before),
            loss_after=math.fsum(after) / len(after),
            gradient_norm=point.gradient_norm,
            clip=job.config.clip,
            learning_rate=point.learning_rate,
            tensors=tuple(
                TensorUpdate(name, p.numel(), int(change.count_nonzero()), float(p.grad.norm()), float(change.max()))
                for name, p, change in changes
            ),
            frozen=sum(p.numel() for p in trainer.model.parameters() if not p.requires_grad),
        )

    def test(self) -> None:
        if examples := self.trainer.job.dataset.held_out:
            targets = np.concatenate([example.targets[example.learned] for example in examples])
            self.held_out = held_out_result(sum(self.trainer.test(examples)), targets, self.trainer.job.encoder)
            self._require_finite(self.held_out.loss is not None, len(self.points))

    def _check(self) -> Check:
        self.test()
        loss, bits = (self.held_out.loss, self.held_out.bits_per_byte) if self.held_out else (None, None)
        self.checks.append(Check(len(self.points), loss, bits, self.trainer.sample()))
        return self.checks[-1]

    def _save(self) -> None:
        if self.output and len(self.points) > self.saved:
            began, step = time.monotonic(), len(self.points)
            if not self.held_out or self.checks[-1].step != step:  # finite weights can be large enough to overflow
                self._require_finite(math.isfinite(sum(self.trainer.test(self.trainer.batch(step)[:1]))), step)
            self._require_finite(self.trainer.is_finite(), step)
            with interrupts_deferred():
                save(self.trainer, self.so_far(), self.output)
                self.saved = step
            self.save_due = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)

    def _after(self, point: Point, save_every: int | None) -> None:
        steps = self.start.steps
        last, apart = point.step == steps, min(MOST_APART, -(-steps // CHECKS))
        check = self._check() if last or point.step % apart == 0 else None
        if last or (point.step % save_every == 0 if save_every else check and time.monotonic() >= self.save_due):
            self._save()
        elif check and self.output and self.output.owned:
            write_curve(self.output.folder, self.so_far())
        if self.progress:
            self.progress(point, steps, check)

    def run(self, save_every: int | None) -> None:
        if self.output and self.output.owned:
            register(self.output.folder, running=True)
        try:
            if len(self.points) > self.saved:
                self._after(self.points[-1], save_every)
            while len(self.points) < self.start.steps:
                self._after(self.step(), save_every)
        except KeyboardInterrupt:
            self._save()
            if self.saved:
                announce(f"Stopped, and saved at step {self.saved:,}. Add --resume to the same command to go on.")
            raise
        finally:
            if self.output and self.output.owned:
                register(self.output.folder)
