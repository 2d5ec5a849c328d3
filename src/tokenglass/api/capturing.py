"""`capture`: what a model computes at its named sites, as NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenglass.api.internals import read_sites
from tokenglass.api.model import EngineSequence, Model, require_loaded, transformer_of
from tokenglass.api.recorded_request import sequence_of
from tokenglass.api.site_edits import shape_at, site_key
from tokenglass.base.errors import InputError
from tokenglass.base.validate import index, invalid
from tokenglass.base.wording import counted, listed
from tokenglass.kernels.program import Floats
from tokenglass.kernels.sites import SiteKey
from tokenglass.runs.interventions import SITES, Interventions, as_interventions, site_named
from tokenglass.runs.record import Run
from tokenglass.text.pieces import Piece

TextLike = str | Sequence[int] | Sequence[Mapping[str, Any]] | Run


def sequence_for(model: Model, text: TextLike, interventions: Interventions = ()) -> tuple[EngineSequence, int]:
    """Return the sequence of a raw text, ids, messages or a run, and the length of its prompt.

    A run brings its answer, and its own interventions, which come before those given.
    """
    transformer_of(require_loaded(model))
    if isinstance(text, Run):
        if text.model.tokenizer != model.identity.tokenizer:
            raise InputError(f"Run {text.id} was made with another tokenizer. Give its model, or give its text.")
        sequence, length = sequence_of(model, text), len(text.prompt.ids)
        sequence.edits += model.edits(as_interventions(interventions), length)
        return sequence, length
    is_chat = isinstance(text, list | tuple) and any(isinstance(item, Mapping) for item in text[:1])
    request = model.request(text, raw=not is_chat, interventions=interventions)
    prepared = model.prepare(request, {"context": model.most_context})
    return model.sequence(prepared.prompt.ids, prepared.edits), len(prepared.prompt.ids)


@dataclass(frozen=True, repr=False, eq=False)
class Capture:
    """Sites at every position of a text. `capture["head_out", 9]` is one layer's, and `capture["head_out"]` all."""

    model: str
    ids: tuple[int, ...]
    tokens: tuple[Piece, ...]
    prompt_length: int  # any further tokens are a run's answer
    layers: int  # of the model
    arrays: Mapping[SiteKey, Floats]  # [positions, width], and for head_out [positions, heads, size]

    def __getitem__(self, key: str | SiteKey) -> Floats:
        if isinstance(key, tuple):
            site, layer = site_named(key[0]), index("layer", key[-1], self.layers)
            if (site, layer) not in self.arrays:
                raise InputError(f"This capture does not hold {site} of layer {layer}. Capture that site and layer.")
            return self.arrays[site, layer]
        arrays = [self[key, layer] for layer in range(self.layers)]
        if len({array.shape for array in arrays}) > 1:
            raise InputError(f'The layers differ in the shape of {key}. Ask for one, as in capture["{key}", 0].')
        return np.stack(arrays)

    def __repr__(self) -> str:
        sites = listed(dict.fromkeys(site for site, _ in self.arrays), most=len(SITES))
        return f"<Capture of {counted(len(self.ids), 'position')} in {self.model}: {sites}>"


def _several(name: str, given: Any) -> Sequence[Any]:
    items = given if isinstance(given, list | tuple | range) else [given]
    if not items:
        raise invalid(name, given, "one or more, or None for all")
    return items


def capture(
    model: Model,
    text: TextLike,
    sites: str | Sequence[str] | None = None,
    layers: int | Sequence[int] | None = None,
    *,
    interventions: Interventions = (),
) -> Capture:
    """Compute sites at every position of a raw text, a list of ids, a chat's messages, or a run's prompt and answer.

    By default it keeps every site but the large `expert_act`, in every layer that has it.
    """
    (sequence, prompt_length), network = sequence_for(model, text, interventions), transformer_of(model)
    count = len(network.architecture.layers)
    names = [site for site in SITES if site != "expert_act"] if sites is None else _several("sites", sites)
    chosen = range(count) if layers is None else [index("layer", n, count) for n in _several("layers", layers)]
    keys = list[SiteKey]()
    for site in map(site_named, names):
        present = [(site, layer) for layer in chosen if (site, layer) in network.sites]
        keys += (
            present if sites is None or (present and layers is None) else [site_key(network, site, n) for n in chosen]
        )
    arrays = read_sites(model, sequence, keys, 0, len(sequence.ids))
    arrays = {key: rows.reshape(len(rows), *shape_at(network, key)) for key, rows in arrays.items()}
    tokens = tuple(map(model.tokenizer.token, sequence.ids))
    return Capture(model.identity.name, sequence.ids, tokens, prompt_length, count, arrays)
