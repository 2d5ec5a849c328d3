"""What the engine needs of a model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import PageShape

Logits = NDArray[np.float32]


class Network(Protocol):
    vocabulary: int  # the width of a row of logits
    context: int  # the most positions in one sequence
    capacity: int  # the most rows in one pass
    page_shape: PageShape

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        """[wanted rows, vocabulary], in the feeds' order. The next pass may overwrite them."""
