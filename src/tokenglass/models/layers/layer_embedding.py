"""Per-layer embeddings: each token brings a small vector for every layer, which that layer gates and adds."""

import math
from dataclasses import dataclass

from tokenglass.kernels.program import Buffer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.roles import Shapes


@dataclass(frozen=True)
class LayerEmbedding:
    rows: int
    size: int  # features for each layer
    activation: str

    def table_shapes(self, width: int, layers: int) -> Shapes:
        return {
            "layer_embedding": (self.rows, layers * self.size),
            "layer_embedding_input": (layers * self.size, width),
            "layer_embedding_norm": (self.size,),
        }

    def shapes(self, width: int) -> Shapes:
        return {"embedded_gate": (self.size, width), "embedded_output": (width, self.size), "embedded_norm": (width,)}

    def write_table(self, w: LayerWriter) -> Buffer:
        """Return every layer's vector, side by side: a row of the table, mixed with a product of the embedding."""
        p, table, (mixed,) = w.program, w.look_up("layer_embedding"), w.project(w.hidden, "layer_embedding_input")
        p.scale(table, math.sqrt(self.size))
        p.scale(mixed, 1 / math.sqrt(w.hidden.width))
        p.add(table, w.normalise("layer_embedding_norm", mixed))
        p.scale(mixed, math.sqrt(0.5))
        return mixed

    def write(self, w: LayerWriter, table: Buffer, layer: int) -> Buffer:
        (gate,) = w.project(w.hidden, "embedded_gate")
        w.program.activate(self.activation, gate, times=table.part(layer * self.size, self.size))
        return w.normalise("embedded_norm", w.project(gate, "embedded_output")[0])
