"""Everything about a transformer except its weights: a list of layers, and what comes before and after them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from tokenglass.kernels.pages import CachedLayer, PageShape
from tokenglass.models.layers.attention import Attention
from tokenglass.models.layers.convolution import ShortConvolution
from tokenglass.models.layers.delta_net import DeltaNet
from tokenglass.models.layers.layer_embedding import LayerEmbedding
from tokenglass.models.layers.mlp import Experts, Mlp, experts_of
from tokenglass.models.layers.writer import Norm
from tokenglass.models.roles import Shapes

Mixer = Attention | ShortConvolution | DeltaNet
OUTPUT_NORMS = ("output_norm", "down_norm")  # on what the mixer and the MLP add to the state


@dataclass(frozen=True)
class Layer:
    mixer: Mixer  # carries information between positions
    mlp: Mlp  # works on each position alone
    extras: tuple[str, ...] = ()  # further roles: the OUTPUT_NORMS, and "layer_scale", on the state that it leaves

    def shapes(self, width: int) -> Shapes:
        extras: Shapes = {role: (1 if role == "layer_scale" else width,) for role in self.extras}
        mixer, mlp = self.mixer.shapes(width), self.mlp.shapes(width)
        return {"mixer_norm": (width,), **mixer, "mlp_norm": (width,), **mlp, **extras}


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    width: int
    layers: tuple[Layer, ...]
    norm: Norm
    default_head: str | None = None  # the role that serves as the head if none is stored: a tied "embedding"
    biased: frozenset[str] = frozenset()  # the roles that have a bias
    learned_positions: int = 0  # rows of a table that is added to the embedding
    layer_embedding: LayerEmbedding | None = None
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1
    logit_cap: float | None = None  # logits become cap * tanh(logit / cap)

    @property
    def attention(self) -> dict[int, Attention]:
        return {n: layer.mixer for n, layer in enumerate(self.layers) if isinstance(layer.mixer, Attention)}

    @property
    def experts(self) -> dict[int, Experts]:
        return {n: experts for n, layer in enumerate(self.layers) if (experts := experts_of(layer.mlp))}

    @property
    def cached(self) -> dict[int, Attention]:
        """The layers that have a part of each page."""
        return {n: attention for n, attention in self.attention.items() if attention.reads is None}

    @property
    def last_remembering(self) -> int:
        """The last layer that keeps anything for later tokens. After its mixer, only rows that give logits matter."""
        return max(n for n, layer in enumerate(self.layers) if n in self.cached or layer.mixer.state_floats)

    @property
    def rotary_factors(self) -> str | None:
        return next((mixer.rotary.factors for mixer in self.attention.values() if mixer.rotary), None)

    def page_shape(self, slots: int, kind: str) -> PageShape:
        windows = {mixer.window: mixer.window for mixer in self.cached.values() if (mixer.window or 0) < self.context}
        cached = tuple(CachedLayer(m.key_heads, m.size, windows.get(m.window)) for m in self.cached.values())
        return PageShape(cached, slots, kind, 4 * sum(layer.mixer.state_floats for layer in self.layers))

    def shapes(self) -> Iterator[tuple[int | None, Shapes]]:
        """Yield the weights that the model needs: those outside the layers, with None, and then each layer's."""
        width, extra = self.width, self.layer_embedding
        outside: Shapes = {"embedding": (self.vocabulary, width)}
        outside |= {"positions": (self.learned_positions, width)} if self.learned_positions else {}
        outside |= extra.table_shapes(width, len(self.layers)) if extra else {}
        yield None, outside | {"final_norm": (width,), "head": (self.vocabulary, width)}
        for n, layer in enumerate(self.layers):
            yield n, layer.shapes(width) | (extra.shapes(width) if extra else {})

    def with_layers(self, **changes: Iterable[Any]) -> Self:
        """Return a copy in which fields of `Layer` have changed. Each change has a value for every layer."""
        rows = zip(self.layers, *changes.values(), strict=False)
        return replace(self, layers=tuple(replace(old, **dict(zip(changes, new, strict=True))) for old, *new in rows))

    def with_attention(self, **changes: Iterable[Any]) -> Self:
        """The same for fields of `Attention`, in a model that has it in every layer."""
        rows = zip(self.attention.values(), *changes.values(), strict=False)
        return self.with_layers(mixer=[replace(old, **dict(zip(changes, new, strict=True))) for old, *new in rows])
