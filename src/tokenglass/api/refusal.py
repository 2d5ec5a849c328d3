"""The record of a request that was refused for its length, so that its prompt can be inspected."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from tokenglass.api.model import Model
from tokenglass.base.json_values import strings
from tokenglass.engine.sequence import check_ids
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.overlong import LONG
from tokenglass.prompt.structure import narrowed
from tokenglass.runs.record import Request, Run, Timing, Usage, digest_of
from tokenglass.runs.versions import stamped

ALWAYS, PER_POSITION = 1 << 17, 16  # characters that are recorded: about four times what the context holds


def is_recordable(request: Request, context: int) -> bool:
    """Whether a request is small enough to cut into tokens without making its refusal slow."""
    texts = (*strings([request.messages, request.text, request.tools]), *(d.text for d in request.documents))
    return sum(map(len, texts)) + len(request.ids or ()) <= min(max(ALWAYS, PER_POSITION * context), LONG)


def refused_run(model: Model, request: Request, given: Mapping[str, Any], reason: str | None) -> Run:
    settings, sources = model.resolve(given)
    check_ids(request.ids or (), model.logits_width, "the prompt")
    assembled = assemble(request := narrowed(request), model.tokenizer)
    run = Run(
        id=secrets.token_hex(6),
        numerics=model.numerics,
        model=model.identity,
        request=request,
        settings=settings,
        setting_sources=sources,
        prompt=assembled.prompt,
        steps=(),
        text="",
        stop_reason="refused",
        stop_detail=reason,
        notices=tuple(assembled.notices),
        digest=digest_of(assembled.prompt.ids, ()),
        usage=Usage(len(assembled.prompt.ids), 0, 0),
        timing=Timing(datetime.now(UTC).isoformat(timespec="milliseconds"), 0.0, 0.0),
    )
    return stamped(run)


def pointing_to(run: Run) -> str:
    return f"{run.stop_detail} `tokenglass show {run.id}` shows what fills the prompt."
