"""Prometheus metrics. The names are vLLM's where it has one, with `tokenglass_` for `vllm:`."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tokenglass.api.background import gauges
from tokenglass.api.model import Model
from tokenglass.runs.record import Run
from tokenglass.server.outcome import finish_reason

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    def __init__(self, name: str, model: Model | None) -> None:
        self.registry, self._name = CollectorRegistry(), name
        ProcessCollector(registry=self.registry)
        self.responses = self._counter("http_responses", "Responses. 499: the client left.", "route", "status")
        self.unrecorded = self._counter("runs_not_recorded", "Runs that the store failed to take.")
        self._finished = self._counter("request_success", "Runs that have ended.", "model_name", "finished_reason")
        self._prompt = self._tokens("prompt_tokens", "Tokens in prompts.")
        self._written = self._tokens("generation_tokens", "Tokens written.")
        self._queries = self._tokens("prefix_cache_queries", "Prompt tokens looked up in the prefix cache.")
        self._hits = self._tokens("prefix_cache_hits", "Prompt tokens found there.")
        self._recomputed = self._tokens("recomputed_tokens", "Tokens computed again after giving way to other runs.")
        self._first_token = self._seconds("time_to_first_token", "From a request's arrival to its first token.")
        self._latency = self._seconds("e2e_request_latency", "From a request's arrival to its last token.")
        self._decoding = self._seconds("request_decode_time", "From a run's first token to its last.")
        self._per_token = self._seconds("request_time_per_output_token", "A run's mean time between tokens.")
        self.between_tokens = self._seconds("inter_token_latency", "Between the passes that give a run tokens.")
        for gauge, meaning, read in gauges(model) if model else ():
            made = Gauge(f"tokenglass_{gauge}", meaning, ["model_name"], registry=self.registry)
            made.labels(name).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="tokenglass", registry=self.registry)

    def _tokens(self, name: str, meaning: str) -> Counter:
        return self._counter(name, meaning, "model_name").labels(self._name)

    def _seconds(self, name: str, meaning: str) -> Histogram:
        made = Histogram(f"tokenglass_{name}_seconds", meaning, ["model_name"], registry=self.registry, buckets=SECONDS)
        return made.labels(self._name)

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
