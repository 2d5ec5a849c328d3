"""Everything about a transformer except its weights."""

from dataclasses import dataclass

from tokenglass.models.rotary import Rotary


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    layers: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    inner_width: int
    epsilon: float
    attention_scale: float
    rotary: Rotary | None  # without it, each position has a learned embedding
    activation: str
    tied: bool  # the head may be absent, and is then the embedding
    gated: bool = True
    layer_norm: bool = False  # RMS norm otherwise
    biased: frozenset[str] = frozenset()  # the roles that have a bias

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The weight that fills each role: [outputs, inputs] for a matrix."""
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        shapes: dict[str, tuple[int, ...] | None] = {
            "embedding": (self.vocabulary, self.width),
            "positions": None if self.rotary else (self.context, self.width),
            "attention_norm": (self.width,),
            "query": (queries, self.width),
            "key": (keys, self.width),
            "value": (keys, self.width),
            "output": (self.width, queries),
            "mlp_norm": (self.width,),
            "gate": (self.inner_width, self.width) if self.gated else None,
            "up": (self.inner_width, self.width),
            "down": (self.width, self.inner_width),
            "final_norm": (self.width,),
            "head": (self.vocabulary, self.width),
        }
        return {role: shape for role, shape in shapes.items() if shape}
