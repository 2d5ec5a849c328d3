"""`--explain`: one step of training, in detail."""

import math
from dataclasses import dataclass

from rich.console import Group, RenderableType

from tokenglass.base.wording import counted
from tokenglass.display.drawing import ending, one_line, percent, sections, table, title, token_text
from tokenglass.display.report import Report
from tokenglass.text.pieces import Piece

MOST_PAIRS, MOST_TENSORS = 12, 12


@dataclass(frozen=True)
class Pair:
    prefix: tuple[int, ...]
    target: int
    loss: float
    loss_after: float  # the step


@dataclass(frozen=True)
class TensorUpdate:
    name: str
    size: int
    moved: int
    gradient_norm: float  # after clipping
    largest_change: float


@dataclass(frozen=True, repr=False)
class StepReport(Report):
    step: int
    examples: int
    targets: int
    ids: tuple[int, ...]  # of the batch's first example
    tokens: tuple[Piece, ...]
    unlearned: int  # its targets that do not count
    pairs: tuple[Pair, ...]  # the earliest that do
    vocabulary: int
    loss: float
    loss_after: float
    gradient_norm: float
    clip: float
    learning_rate: float
    tensors: tuple[TensorUpdate, ...]
    frozen: int

    def _pairs(self) -> RenderableType:
        rows = table("prefix", "target", ">id", ">probability", ">loss", ">after the step")
        for pair in self.pairs:
            at, chances = len(pair.prefix), [percent(math.exp(-loss)) for loss in (pair.loss, pair.loss_after)]
            cells = token_text(self.tokens[at]), str(pair.target), chances[0], f"{pair.loss:.3f}", chances[1]
            rows.add_row(ending(self.tokens[:at]), *cells)
        more = len(self.ids) - 1 - self.unlearned - len(self.pairs)
        notes = [f"… and {more:,} more."] if more else []
        if self.unlearned:
            notes.append(f"{self.unlearned:,} other tokens are read and not learned: they are not the assistant's.")
        return Group(
            title("1. Each token is the target of the tokens ahead of it"),
            f"The batch has {counted(self.examples, 'example')} and {counted(self.targets, 'target')}. Here is one:",
            rows,
            *notes,
        )

    def _moved(self) -> RenderableType:
        rows = table("tensor", ">parameters", ">moved", ">gradient", ">largest change")
        steepest = sorted(self.tensors, key=lambda t: -t.gradient_norm)[:MOST_TENSORS]
        for t in (t for t in self.tensors if t in steepest):
            rows.add_row(
                one_line(t.name.removeprefix("model.").removesuffix(".weight")),
                f"{t.size:,}",
                f"{t.moved:,}",
                f"{t.gradient_norm:.4f}",
                f"{t.largest_change:.2e}",
            )
        moved, size = sum(t.moved for t in self.tensors), sum(t.size for t in self.tensors)
        summary = f"At a learning rate of {self.learning_rate:.2e}, {moved:,} of {size:,} moved."
        if self.frozen:
            summary += f" Another {self.frozen:,} are frozen."
        if len(steepest) < len(self.tensors):
            summary += f" These {len(steepest)} of {len(self.tensors)} tensors had the largest gradients:"
        heading = title("4. AdamW moves the parameters against the gradient")
        return Group(heading, summary, rows, f"The loss on this batch is now {self.loss_after:.4f}.")

    def __rich__(self) -> RenderableType:
        clipped = "is scaled down to" if self.gradient_norm > self.clip else "is within the clip of"
        return sections(
            title(f"Step {self.step}"),
            self._pairs(),
            Group(
                title("2. The loss is the mean of -ln(probability of the target)"),
                f"It is {self.loss:.4f}. "
                f"An even guess among {self.vocabulary:,} tokens gives {math.log(self.vocabulary):.4f}.",
            ),
            Group(
                title("3. The gradient says how the loss changes with each parameter"),
                f"Its length is {self.gradient_norm:.4f}, which {clipped} {self.clip:g}.",
            ),
            self._moved(),
        )
