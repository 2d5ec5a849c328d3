"""Everything about a transformer except its weights."""

from dataclasses import dataclass

from tokenglass.models.rotary import Rotary


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    inner_width: int
    epsilon: float
    attention_scale: float
    rotaries: tuple[Rotary | None, ...]  # one for each layer
    windows: tuple[int | None, ...]  # how many positions each layer sees, if not all
    activation: str
    tied: bool  # the head may be absent, and is then the embedding
    learned_positions: bool = False
    gated: bool = True
    layer_norm: bool = False  # RMS norm otherwise
    biased: frozenset[str] = frozenset()  # the roles that have a bias
    head_norms: bool = False  # on each query and key head
    output_norms: bool = False  # on what attention and the MLP add to the state
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def rotary_factors(self) -> str | None:
        return next((rotary.factors for rotary in self.rotaries if rotary), None)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The weight that fills each role: [outputs, inputs] for a matrix."""
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        shapes: dict[str, tuple[int, ...] | None] = {
            "embedding": (self.vocabulary, self.width),
            "positions": (self.context, self.width) if self.learned_positions else None,
            "attention_norm": (self.width,),
            "query": (queries, self.width),
            "key": (keys, self.width),
            "value": (keys, self.width),
            **dict.fromkeys(("query_norm", "key_norm"), (self.head_size,) if self.head_norms else None),
            **dict.fromkeys(("output_norm", "down_norm"), (self.width,) if self.output_norms else None),
            "output": (self.width, queries),
            "mlp_norm": (self.width,),
            "gate": (self.inner_width, self.width) if self.gated else None,
            "up": (self.inner_width, self.width),
            "down": (self.width, self.inner_width),
            "final_norm": (self.width,),
            "head": (self.vocabulary, self.width),
        }
        return {role: shape for role, shape in shapes.items() if shape}
