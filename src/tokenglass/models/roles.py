"""A model's weights by their role, such as the query matrix of layer 3, whatever a checkpoint calls them."""

from dataclasses import dataclass

from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.program import Floats

Key = tuple[str, int | None]  # a role and its layer
Shapes = dict[str, tuple[int, ...]]  # by role: [outputs, inputs] for a matrix, and [experts, outputs, inputs] for many

# Small matrices that steer others. Quantising them would save nothing, and could change which expert is chosen.
NEVER_QUANTISED = ("router", "shared_weight", "delta_strength", "delta_step")


def is_matrix(role: str, shape: tuple[int, ...]) -> bool:
    """Whether a weight multiplies rows. Any other is kept as plain float32."""
    return len(shape) > 1 and not role.endswith(("filter", "bias"))


@dataclass(frozen=True)
class Weights:
    matrices: dict[Key, Matrix]
    floats: dict[Key, Floats]  # norms, scales and filters
    biases: dict[Key, Floats]


@dataclass(frozen=True)
class LowRank:
    """An adapter's change to one matrix."""

    a: Matrix
    b: Matrix
    scale: float
