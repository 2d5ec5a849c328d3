"""One step of learning: predict each next token, measure the loss, follow its gradient a little way downhill."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tokenglass.train.curve import Point
from tokenglass.train.transformer.examples import Example, Rows, batch_at
from tokenglass.train.transformer.job import TrainingJob
from tokenglass.train.transformer.network import build, trainable

MOST_POSITIONS = 2048  # in one pass; a larger batch adds up the gradients of several
SAMPLE_TOKENS, SAMPLE_TEMPERATURE = 24, 0.7
UNLEARNED = -100  # torch's mark for a target that does not count


def _groups(examples: Sequence[Example]) -> Iterator[list[Example]]:
    group: list[Example] = []
    for example in examples:
        if group and (len(group) + 1) * max(len(e.inputs) for e in (*group, example)) > MOST_POSITIONS:
            yield group
            group = []
        group.append(example)
    yield group


class Trainer:
    def __init__(self, job: TrainingJob) -> None:
        self.job, self.model = job, build(job)
        self.parameters = trainable(self.model)
        groups = [
            {"params": [p for p in self.parameters.values() if p.ndim > 1], "weight_decay": job.config.weight_decay},
            {"params": [p for p in self.parameters.values() if p.ndim < 2], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def losses(self, examples: Sequence[Example]) -> Any:
        """Return minus the log-probability of each target that counts, in order.

        Short rows are padded at the end, which needs no mask: no position sees a later one.
        """
        inputs = np.zeros((len(examples), max(len(example.inputs) for example in examples)), np.int64)
        targets = np.full_like(inputs, UNLEARNED)
        for row, example in enumerate(examples):
            inputs[row, : len(example.inputs)] = example.inputs
            targets[row, : len(example.inputs)] = np.where(example.learned, example.targets, UNLEARNED)
        first = int((targets != UNLEARNED).any(axis=0).argmax())  # logits are dear, and a question needs none
        wanted = torch.from_numpy(targets[:, first:]).flatten()
        logits = self.model(torch.from_numpy(inputs), use_cache=False, logits_to_keep=inputs.shape[1] - first).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), wanted, reduction="none")[wanted != UNLEARNED]

    def batch(self, step: int) -> list[Example]:
        return batch_at(self.job.dataset.examples, step, self.job.config.batch_size, self.job.config.seed)

    def measure(self, step: int) -> Point:
        """Compute a step's mean loss, and leave its gradient, clipped, beside each parameter."""
        batch, config, loss = self.batch(step), self.job.config, 0.0
        targets = sum(int(example.learned.sum()) for example in batch)
        torch.manual_seed((config.seed + step * 0x9E3779B97F4A7C15) % 2**64)  # for dropout, in a model that has it
        self.model.train()
        self.optimizer.zero_grad()
        for group in _groups(batch):
            share = self.losses(group).sum() / targets
            share.backward()
            loss += share.item()
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), config.clip)
        return Point(step, loss, config.rate_at(step), norm.item())

    def update(self, point: Point) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = point.learning_rate
        self.optimizer.step()

    def is_finite(self) -> bool:
        return all(bool(parameter.isfinite().all()) for parameter in self.parameters.values())

    def test(self, examples: Sequence[Example]) -> list[float]:
        """Return the losses, without learning."""
        self.model.eval()
        with torch.no_grad():
            return [loss for group in _groups(examples) for loss in self.losses(group).tolist()]

    def sample(self) -> str:
        """Generate a short sample. The draws are fixed, so samples differ because the model does."""
        self.model.eval()
        job, random = self.job, torch.Generator().manual_seed(0)
        ids, cache = list(job.dataset.prompt), None
        with torch.no_grad():
            for _ in range(min(SAMPLE_TOKENS, job.config.context + 1 - len(ids))):
                fed = torch.tensor([ids[-1:] if cache else ids])
                output = self.model(fed, cache=cache, use_cache=True, logits_to_keep=1)
                chances, cache = (output.logits[0, -1] / SAMPLE_TEMPERATURE).softmax(0), output.cache
                if not math.isfinite(chances.sum()):
                    break
                if (token := int(torch.multinomial(chances, 1, generator=random))) in job.end_ids:
                    break
                ids.append(token)
        is_answer = isinstance(job.dataset.examples, Rows)  # to a question, which is not shown
        shown = ids[len(job.dataset.prompt) if is_answer else int(job.encoder.bos is not None) :]
        return job.encoder.tokenizer.decode(shown)
