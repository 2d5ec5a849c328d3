"""What the end of a run means to a client."""

import json
from collections.abc import Iterable

from tokenglass.base.wording import listed
from tokenglass.prompt.messages import called_name
from tokenglass.prompt.tools import name_of, offered
from tokenglass.runs.record import Request, Run
from tokenglass.server.errors import ApiError


def finish_reason(run: Run) -> str:
    """Name the end as vLLM does, in responses and in metrics."""
    if run.stop_reason in ("cancelled", "error"):
        return "abort" if run.stop_reason == "cancelled" else "error"
    if run.stop_reason in ("max_tokens", "context_full"):
        return "length"
    return "tool_calls" if run.reply and run.reply.tool_calls else "stop"


def failure_of(run: Run, notices: Iterable[str] = ()) -> ApiError | None:
    """Return the error for a run that gave no whole answer, with `notices` after its message."""
    if run.stop_reason not in ("cancelled", "error"):
        return None
    detail = " ".join([run.stop_detail or "It was cancelled.", *notices])
    if run.schema_failed:
        return ApiError(400, f"Run {run.id} failed on {_schemas(run.request)}. {detail}", "schema_failed")
    return ApiError(500, f"Run {run.id} failed. {detail}", "run_failed")


def _schemas(request: Request) -> str:
    named = called_name(request.tool_choice)
    tools = [named] if named else list(map(name_of, offered(request)))
    own = [] if request.schema is None else [f"the schema {json.dumps(request.schema, ensure_ascii=False):.200}"]
    return " or ".join([*own, *([f"the schema of the tool {listed(tools, 'or')}"] if tools else [])])
