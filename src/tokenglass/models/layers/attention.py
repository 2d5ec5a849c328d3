"""Attention: each token mixes the values of the tokens that it can see, by how well their keys fit its query."""

from dataclasses import dataclass
from typing import ClassVar

from tokenglass.kernels.program import Buffer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.roles import Shapes
from tokenglass.models.rotary import Rotary


@dataclass(frozen=True)
class Attention:
    heads: int
    key_heads: int
    size: int  # features in a head
    scale: float
    rotary: Rotary | None = None
    window: int | None = None  # how many positions it sees, if not all
    normed: tuple[str, ...] = ()  # which of query, key and value are normalised by head; the value without a weight
    gate: str | None = None  # on the output: a number for each "feature", which the query's matrix gives, or "head"
    query_rotary: Rotary | None = None  # for the queries, if theirs differs
    extras: tuple[str, ...] = ()  # further roles: "sinks", a score for each head that draws attention to no token
    values_from: str = "value"  # or "key", where one matrix gives both
    reads: int | None = None  # an earlier layer whose keys and values it uses, in place of any of its own

    name: ClassVar[str] = "attention"
    output: ClassVar[str] = "output"
    state_floats: ClassVar[int] = 0

    def shapes(self, width: int) -> Shapes:
        queries = self.heads * self.size
        shapes: Shapes = {"query": (queries * (2 if self.gate == "feature" else 1), width)}
        if self.reads is None:
            shapes |= dict.fromkeys(("key", self.values_from), (self.key_heads * self.size, width))
        shapes |= {f"{role}_norm": (self.size,) for role in ("query", "key") if role in self.normed and role in shapes}
        if self.gate == "head":
            shapes["head_gate"] = self.heads, width
        return shapes | dict.fromkeys(self.extras, (self.heads,)) | {"output": (width, queries)}

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        assert w.layer is not None
        p, features, needed = w.program, range(self.heads * self.size), self.shapes(x.width)
        roles = [role for role in ("query", "key", "value", "head_gate") if role in needed]
        found = dict(zip(roles, w.project(x, *roles), strict=True))
        gate = None
        if self.gate == "feature":  # each head's rows are its query, then its gate
            columns = [n + n // self.size * self.size for n in features]
            gate = w.select("output gate", found["query"], [n + self.size for n in columns])
            found["query"] = w.select("gated query", found["query"], columns)
        elif self.gate == "head":
            gate = w.select("output gate", found["head_gate"], [n // self.size for n in features])
        if self.reads is None and self.values_from == "key":
            found["value"] = w.select("value", found["key"], [*range(found["key"].width)])

        rotated = {role: found[role] for role in ("query", "key") if role in found}
        for role in (role for role in rotated if role in self.normed):
            w.normalise(f"{role}_norm", found[role])
        if "value" in self.normed and "value" in found:
            w.normalise_plainly(found["value"], self.size)
        if self.rotary:
            with p.together():
                for role, heads in rotated.items():
                    p.rotate(heads, w.ropes[(role == "query" and self.query_rotary) or self.rotary], self.size)

        place, mixed = w.places[w.layer if self.reads is None else self.reads], p.temporary("mixed", len(features))
        if self.reads is None:
            p.remember(place, found["key"], found["value"])
        p.attend(place, found["query"], mixed, self.scale, w.floats("sinks") if "sinks" in needed else None)
        w.name("attention", mixed, self.heads)
        if gate:
            p.activate("sigmoid", gate, times=mixed)
        w.name("head_out", gate or mixed, self.heads)
        return gate or mixed
