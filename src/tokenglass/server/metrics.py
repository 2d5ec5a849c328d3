"""Prometheus metrics. The names are vLLM's where it has one, with `tokenglass_` for `vllm:`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tokenglass.api.background import gauges
from tokenglass.api.model import Model
from tokenglass.runs.record import Run
from tokenglass.server.outcome import finish_reason

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        # Each makes a family once, for all the models.
        self.counter = cache(partial(Counter, namespace="tokenglass", registry=self.registry))
        self.gauge = cache(partial(Gauge, namespace="tokenglass", registry=self.registry))
        self.histogram = cache(partial(Histogram, namespace="tokenglass", registry=self.registry, buckets=SECONDS))
        self.responses = self.counter("http_responses", "Responses. 499: the client left.", ("route", "status"))
        self.unrecorded = self.counter("runs_not_recorded", "Runs that the store failed to take.")


class ModelMetrics:
    """The figures of one chat model. They outlast its stays in memory."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        def counter(kind: str, meaning: str) -> Counter:
            return metrics.counter(kind, meaning, ("model_name",)).labels(name)

        def seconds(kind: str, meaning: str) -> Histogram:
            return metrics.histogram(f"{kind}_seconds", meaning, ("model_name",)).labels(name)

        self._metrics, self._name = metrics, name
        self._finished = metrics.counter("request_success", "Runs that have ended.", ("model_name", "finished_reason"))
        self._loads = counter("model_loads", "Times that the model was brought into memory.")
        self._prompt = counter("prompt_tokens", "Tokens in prompts.")
        self._written = counter("generation_tokens", "Tokens written.")
        self._queries = counter("prefix_cache_queries", "Prompt tokens looked up in the prefix cache.")
        self._hits = counter("prefix_cache_hits", "Prompt tokens found there.")
        self._recomputed = counter("recomputed_tokens", "Tokens computed again after giving way to other runs.")
        self._first_token = seconds("time_to_first_token", "From a request's arrival to its first token.")
        self._latency = seconds("e2e_request_latency", "From a request's arrival to its last token.")
        self._decoding = seconds("request_decode_time", "From a run's first token to its last.")
        self._per_token = seconds("request_time_per_output_token", "A run's mean time between tokens.")
        self.between_tokens = seconds("inter_token_latency", "Between the passes that give a run tokens.")

    @contextmanager
    def watching(self, model: Model) -> Iterator[None]:
        """Read the gauges from a model's engine during the block. After it they are 0."""
        self._loads.inc()
        watched = []
        for kind, meaning, read in gauges(model):
            watched.append(gauge := self._metrics.gauge(kind, meaning, ("model_name",)).labels(self._name))
            gauge.set_function(read)
        yield
        for gauge in watched:
            gauge.set_function(lambda: 0)

    def count(self, run: Run, waited: float) -> None:
        """Count a run that `waited` so long between the request's arrival and the engine."""
        usage, timing = run.usage, run.timing
        self._finished.labels(self._name, finish_reason(run)).inc()
        self._prompt.inc(usage.prompt_tokens)
        self._written.inc(usage.completion_tokens)
        if run.reuse:
            self._queries.inc(usage.prompt_tokens)
            self._hits.inc(usage.cached_tokens)
            self._recomputed.inc(run.reuse.recomputed_tokens)
        if run.steps:
            self._first_token.observe(waited + timing.prompt_seconds)
            self._latency.observe(waited + timing.prompt_seconds + timing.generation_seconds)
            self._decoding.observe(timing.generation_seconds)
        if len(run.steps) > 1:
            self._per_token.observe(timing.generation_seconds / (len(run.steps) - 1))
