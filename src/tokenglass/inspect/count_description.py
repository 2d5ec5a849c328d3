"""A count model's size and identity."""

from dataclasses import dataclass

from rich.console import RenderableType
from rich.filesize import decimal

from tokenglass.api.load_plan import identity_of
from tokenglass.checkpoints.finding import AnyCheckpoint
from tokenglass.display.facts import facts
from tokenglass.display.report import Report
from tokenglass.models.ngram_file import read_ngram
from tokenglass.runs.record import Identity


@dataclass(frozen=True, repr=False)
class CountDescription(Report):
    model: Identity
    family: str
    order: int
    smoothing: str
    vocabulary: int
    ngrams: tuple[int, ...]  # how many different ones, by length
    context: int
    weight_bytes: int

    def __rich__(self) -> RenderableType:
        return facts(
            {
                "model": self.model.name,
                "family": f"count model of order {self.order}; smoothing: {self.smoothing}",
                "vocabulary": f"{self.vocabulary:,}",
                "counts": ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(self.ngrams, 1)),
                "context": f"{self.context:,}, of which it looks at the last {self.order - 1}",
                "memory": decimal(self.weight_bytes),
                **{f"{part} hash": getattr(self.model, part) for part in ("weights", "config", "tokenizer")},
            }
        )


def describe_counts(checkpoint: AnyCheckpoint) -> CountDescription:
    (config, levels), tensors = read_ngram(checkpoint), checkpoint.tensors.values()
    return CountDescription(
        model=identity_of(checkpoint, tensors, 1),
        family=config.model_type,
        order=config.order,
        smoothing=config.smoothing,
        vocabulary=config.vocab_size,
        ngrams=tuple(int((level.counts > 0).sum()) for level in levels),
        context=config.context,
        weight_bytes=sum(tensor.size for tensor in tensors),
    )
