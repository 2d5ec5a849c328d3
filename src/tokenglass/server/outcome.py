"""What the end of a run means to a client."""

from tokenglass.runs.record import Run
from tokenglass.server.errors import ApiError


def finish_reason(run: Run) -> str:
    """Name the end as vLLM does, in responses and in metrics."""
    if run.stop_reason in ("cancelled", "error"):
        return "abort" if run.stop_reason == "cancelled" else "error"
    if run.stop_reason in ("max_tokens", "context_full"):
        return "length"
    return "tool_calls" if run.reply and run.reply.tool_calls else "stop"


def failure_of(run: Run) -> ApiError | None:
    if run.stop_reason not in ("cancelled", "error"):
        return None
    return ApiError(500, f"Run {run.id} failed. {run.stop_detail or 'It was cancelled.'}", "run_failed")
