"""Embedding the inputs of a request, whichever API it came by. It makes no run, so nothing is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from pydantic import Field

from tokenglass.api.embedder import Embeddings, Vectors
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.catalog import other_model_notices
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.fields import Fields
from tokenglass.server.generation.unsupported import ignored_fields, ignored_notices
from tokenglass.server.options import MOST_EMBEDDED
from tokenglass.server.remarks import remarks


class EmbeddingFields(Fields):
    model: str | None = None
    """Where one embedder is served, any name is accepted. The response names the one that answered."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Keep the first so many numbers of each vector, scaled to length 1."""
    truncate: bool = False
    """Cut an input that exceeds the embedder's context. Otherwise that is an error."""
    prompt_name: str | None = None
    """Put this prompt of the embedder's, such as query, before each text."""


@dataclass(frozen=True)
class Embedded:
    model: str
    embeddings: Embeddings
    ignored: tuple[str, ...]
    additions: dict[str, Any]  # what a response has besides its API's own fields


def embedded(body: EmbeddingFields, inputs: Sequence[Any], active: ActiveRequest) -> Embedded:
    """Embed texts or lists of ids, within `active.prepared`. The embedder may have to be loaded."""
    if len(inputs) > MOST_EMBEDDED:
        message = f"The request has {len(inputs):,} inputs, and the limit is {MOST_EMBEDDED:,}. Send several requests."
        raise ApiError(400, message, "invalid_value", "input")
    offer, ignored = active.service.catalog.embedder(body.model), ignored_fields(body)
    asked = body.model_dump(include={"dimensions", "truncate", "prompt_name"})
    with active.out_of_turn():
        embeddings = offer.use(active.lease).embed(inputs, **asked, check=active.check, quiet=True)
    notices = *embeddings.notices, *ignored_notices(ignored), *other_model_notices(body.model, offer.name)
    return Embedded(offer.name, embeddings, ignored, {"digest": embeddings.digest, "tokenglass": remarks(notices)})


def as_numbers(vector: Vectors) -> msgspec.Raw:
    """Encode a vector at once. As Python's floats, a large batch would take several times the memory."""
    return msgspec.Raw(msgspec.json.encode(vector.tolist()))
