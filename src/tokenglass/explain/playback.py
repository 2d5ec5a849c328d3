"""Reading an observed run's recorded reply again. Nothing is contacted, and nothing is verified about the model."""

from dataclasses import replace

from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import Sent, observe
from tokenglass.remote.transcript import Transcript
from tokenglass.runs.record import Run


def played_back(run: Run) -> Run:
    """The run as its reply's body tells it. A run that keeps no body is taken at its word."""
    if (exchange := run.exchange) is None or exchange.received is None:
        return run
    heard = Transcript()
    heard.feed(exchange.received.encode())
    heard.close()
    sent = Sent(exchange.endpoint, exchange.route, exchange.request_hash, exchange.parameters, Keys())
    told = observe(sent, run.request, heard, run.id)
    return replace(
        run, **{name: getattr(told, name) for name in ("prompt", "steps", "text", "reply", "stop_reason", "usage")}
    )
