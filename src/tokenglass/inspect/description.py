"""A model's shape, needs and identity, worked out without loading its weights into memory."""

import math
from collections import Counter
from dataclasses import dataclass

from rich.console import RenderableType
from rich.filesize import decimal

from tokenglass.api.load_plan import Variant, identity_of, plan_load
from tokenglass.api.names import table_path
from tokenglass.base.errors import InputError
from tokenglass.checkpoints.finding import AnyCheckpoint, find_checkpoint
from tokenglass.display.report import Report
from tokenglass.display.tables import facts
from tokenglass.kernels.machine import default_threads
from tokenglass.models.layers.mlp import Dense, Experts
from tokenglass.models.ngram_file import is_ngram, read_ngram
from tokenglass.models.weights import bytes_in_memory
from tokenglass.runs.record import Identity, Numerics

SLOTS = 32  # a page of this many positions has no padding


@dataclass(frozen=True, repr=False)
class TransformerDescription(Report):
    model: Identity
    numerics: Numerics
    family: str
    parameters: int
    types: dict[str, int]  # how many of the matrices' weights are held in each
    layers: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    context: int
    sliding_window: int | None
    weight_bytes: int
    cache_bytes_per_token: int
    cache_bytes: int  # for a full context: a sliding layer keeps its window alone, and a recurrent one its state
    state_bytes: int
    mixers: dict[str, int]  # how many layers have each
    experts: int | None
    experts_used: int | None

    def __rich__(self) -> RenderableType:
        held, window = sum(self.types.values()), self.sliding_window
        rows = {
            "model": self.model.name,
            "revision": self.model.revision,
            "family": self.family,
            "parameters": f"{self.parameters:,}",
            "held as": ", ".join(f"{kind} {count / held:.0%}" for kind, count in self.types.items()),
            "layers": f"{self.layers}, {self.width} wide; MLP {self.inner_width}",
            "mixers": ", ".join(f"{n} {mixer}" for mixer, n in self.mixers.items()) if len(self.mixers) > 1 else None,
            "experts": self.experts and f"{self.experts}, of which a token goes to {self.experts_used}",
            "heads": f"{self.heads} of size {self.head_size}, with {self.key_heads} key heads",
            "vocabulary": f"{self.vocabulary:,}",
            "context": f"{self.context:,}" + (f"; sliding window {window:,}" if window else ""),
            "rotary factors": self.numerics.rotary,
            "memory": f"{decimal(self.weight_bytes)} of weights, and up to "
            f"{decimal(self.cache_bytes)} of cache for a full context",
            "cache": f"{self.cache_bytes_per_token:,} bytes a token, {self.numerics.cache}",
            "recurrent state": f"{decimal(self.state_bytes)} for each sequence" if self.state_bytes else None,
            **{f"{part} hash": getattr(self.model, part) for part in ("weights", "config", "tokenizer", "adapter")},
            "template hash": self.model.template or "none: prompts are run raw",
        }
        return facts(rows)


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
        rows = {
            "model": self.model.name,
            "family": f"count model of order {self.order}; smoothing: {self.smoothing}",
            "vocabulary": f"{self.vocabulary:,}",
            "counts": ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(self.ngrams, 1)),
            "context": f"{self.context:,}, of which it looks at the last {self.order - 1}",
            "memory": decimal(self.weight_bytes),
            **{f"{part} hash": getattr(self.model, part) for part in ("weights", "config", "tokenizer")},
        }
        return facts(rows)


def describe_counts(checkpoint: AnyCheckpoint) -> CountDescription:
    (config, levels), tensors = read_ngram(checkpoint), checkpoint.tensors.values()
    return CountDescription(
        model=identity_of(checkpoint, checkpoint.language, tensors, 1),
        family=config.model_type,
        order=config.order,
        smoothing=config.smoothing,
        vocabulary=config.vocab_size,
        ngrams=tuple(int((level.counts > 0).sum()) for level in levels),
        context=config.context,
        weight_bytes=sum(tensor.size for tensor in tensors),
    )


def describe(
    name: str, revision: str | None, variant: Variant, skip_memory_check: bool = False
) -> TransformerDescription | CountDescription:
    """Describe a model, downloading it if need be, after every check that loading would make."""
    if table_path(name):
        raise InputError(f"{name} is a table model, which has no shape to describe. Open the file to read its rules.")
    if is_ngram(checkpoint := find_checkpoint(name, revision)) and variant == Variant():
        return describe_counts(checkpoint)
    plan = plan_load(checkpoint, variant, skip_memory_check=skip_memory_check)
    a, found, types = plan.architecture, plan.weight_map, Counter[str]()
    for key, kind in plan.kinds.items():
        types[kind] += math.prod(found.weights[key].shape)
    attention, mlp, shape = next(iter(a.attention.values())), a.layers[0].mlp, plan.page_shape(SLOTS)
    experts = next(iter(a.experts.values()), None)
    cached = shape.full_bytes * a.context + shape.window_bytes * shape.window
    return TransformerDescription(
        model=plan.identity(default_threads()),
        numerics=plan.numerics,
        family=plan.checkpoint.config["model_type"],
        parameters=found.parameters,
        types=dict(types.most_common()),
        layers=len(a.layers),
        width=a.width,
        inner_width=(mlp if isinstance(mlp, Dense | Experts) else mlp.experts).inner_width,
        heads=attention.heads,
        key_heads=attention.key_heads,
        head_size=attention.size,
        vocabulary=a.vocabulary,
        context=a.context,
        sliding_window=next((mixer.window for mixer in a.attention.values() if mixer.window), None),
        weight_bytes=bytes_in_memory(found, plan.kinds),
        cache_bytes_per_token=shape.bytes // SLOTS,
        cache_bytes=cached // SLOTS + shape.state_bytes,
        state_bytes=shape.state_bytes,
        mixers=dict(Counter(layer.mixer.name for layer in a.layers)),
        experts=experts.count if experts else None,
        experts_used=experts.used if experts else None,
    )
