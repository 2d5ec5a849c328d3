"""The tags and the trace that an application gives a request. No request is refused for them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tokenglass.base.wording import some_of
from tokenglass.runs.tags import EXPECTED, MOST_TAGS, is_tag
from tokenglass.text.visible import harmless

_TRACEPARENT = re.compile("[0-9a-f]{2}-((?!0{32})[0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")  # W3C Trace Context


def _parsed(traceparent: str | None) -> re.Match[str] | None:
    return _TRACEPARENT.fullmatch((traceparent or "").strip().lower())


def parent_span(traceparent: str | None) -> str | None:
    return found[2] if (found := _parsed(traceparent)) else None


def labels_of(
    own: Mapping[str, str], user: Any, metadata: Any, traceparent: str | None
) -> tuple[dict[str, Any], list[str]]:
    """Return a request's `tags` and `trace`, and notices. `own` are the server's tags."""
    given = metadata if isinstance(metadata, dict) else {"metadata": metadata}
    tags, unfit = dict(own), []
    for key, value in (given | ({} if user is None else {"user": user})).items():
        if value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if is_tag(key, text) and (len(tags) < MOST_TAGS or key in tags):
                tags[key] = text
            else:
                unfit.append(repr(key[:40]))
    notices = [harmless(f"Not kept as tags: {some_of(unfit, 5)}. A run has {EXPECTED}.")] if unfit else []
    trace = _parsed(traceparent)
    if traceparent and not trace:
        notices.append("The traceparent header is malformed, so it links this request to no other.")
    return {"tags": tags or None, "trace": trace and trace[1]}, notices
