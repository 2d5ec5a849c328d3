"""Delivering spans over OTLP/HTTP. It alone imports OpenTelemetry's SDK, which is an extra."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import counted
from tokenglass.text.visible import harmless

_log = logging.getLogger(OTLPSpanExporter.__module__)


class _GivenIds(IdGenerator):
    """The SDK takes a span's ids from a generator alone. This one gives those that it was last told."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _CountingExporter(OTLPSpanExporter):
    """Counts what is delivered, and announces an outage once, where the SDK would log each try of each batch."""

    delivered, _failing = 0, False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        causes, thread = list[str](), threading.get_ident()

        def passes(record: logging.LogRecord) -> bool:
            if record.thread == thread:
                causes.append(record.getMessage())
            return record.thread != thread

        _log.addFilter(passes)
        try:
            result = super().export(spans)
        except Exception as error:  # older releases of the SDK raise when nothing listens
            result = SpanExportResult.FAILURE
            causes.append(str(error))
        finally:
            _log.removeFilter(passes)
        was_failing, self._failing = self._failing, result is not SpanExportResult.SUCCESS
        if not self._failing:
            self.delivered += len(spans)
            if was_failing:
                announce("Spans reach the collector again.")
        elif not was_failing:
            cause = harmless(causes[0][:300]).rstrip(".") if causes else "no cause given"
            announce(
                f"Spans do not reach the collector ({cause}). Check that it runs, and that "
                "OTEL_EXPORTER_OTLP_ENDPOINT names its OTLP/HTTP port; unset, that is http://localhost:4318."
            )
        return result


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_switched_off() -> bool:
    """Read the variables that the SDK leaves to its launcher, or obeys in silence."""
    exporters = [name.strip() for name in (_setting("OTEL_TRACES_EXPORTER") or "otlp").split(",")]
    if (disabled := _setting("OTEL_SDK_DISABLED") == "true") or "otlp" not in exporters:
        cause = "OTEL_SDK_DISABLED is true" if disabled else "OTEL_TRACES_EXPORTER does not name otlp"
        announce(f"No spans are sent, since {cause}.")
        return True
    name = next(filter(_setting, ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")), None)
    if name and _setting(name) != "http/protobuf":
        raise InputError(
            f"{name} is {_setting(name)!r:.40}, and tokenglass sends http/protobuf. "
            "Set it to that, and name the collector's HTTP port, which is most often 4318."
        )
    return False


class SpanSender:
    """Queues spans for the SDK's thread. It has its own provider, and leaves an application's global one alone."""

    def __init__(self) -> None:
        self._ids, self._lock, self._queued = _GivenIds(), threading.Lock(), 0
        self._closed = _is_switched_off()
        try:
            resource = Resource.create()
            if str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
                resource = resource.merge(Resource({SERVICE_NAME: "tokenglass"}))
            self._provider = TracerProvider(resource=resource, id_generator=self._ids)
            self._exporter = _CountingExporter()
            if not self._closed:
                self._provider.add_span_processor(BatchSpanProcessor(self._exporter))
        except (ValueError, OSError, RuntimeError) as error:
            raise InputError(f"An OTEL_* variable cannot be used: {str(error).rstrip('.')}. Mend it.") from None
        self._tracer = self._provider.get_tracer("tokenglass")

    @property
    def delivered(self) -> int:
        return self._exporter.delivered

    def send(
        self,
        name: str,
        attributes: Mapping[str, Any],
        *,
        trace_id: int,
        span_id: int,
        parent_id: int | None,
        times: tuple[int, int],
        is_client: bool,
        error: str | None,
    ) -> None:
        """Queue a finished span, unless the sampler leaves it out. `times` are nanoseconds since 1970."""
        if not 0 <= times[0] <= times[1] < 2**64:  # or its whole batch would fail to encode
            raise ValueError("OTLP cannot hold this time.")
        context, kind = Context(), trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL
        if parent_id:
            parent = trace.SpanContext(trace_id, parent_id, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        with self._lock:
            if self._closed:
                return
            self._ids.trace_id, self._ids.span_id = trace_id, span_id
            span = self._tracer.start_span(name, context, kind, attributes, start_time=times[0])
            if error is not None:
                span.set_status(trace.StatusCode.ERROR, error)
            self._queued += span.get_span_context().trace_flags.sampled
            span.end(times[1])

    def flush(self) -> bool:
        queued = self._queued
        self._provider.force_flush()
        return self.delivered >= queued

    def close(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._provider.shutdown()
            if lost := self._queued - self.delivered:
                announce(f"The collector did not get {lost:,} of {counted(self._queued, 'span')}.")
