"""What Prometheus is told. No label holds anything that a client wrote."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fieldwise.core.results import Result, Usage

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"fieldwise_{name}", meaning, labels, registry=registry)

        self.requests = counter("requests", "Requests by status; 499 is a client that left.", "route", "status")
        self.seconds = Histogram(
            "fieldwise_request_seconds",
            "From arrival to the last byte.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queue_depth = Gauge("fieldwise_queue_depth", "Requests running or waiting.", registry=registry)
        self.queue_limit = Gauge("fieldwise_queue_limit", "The depth at which requests get 429.", registry=registry)
        self.drifted = Gauge(
            "fieldwise_drifted",
            "1 while a task's recent texts are unlike those of its fit.",
            ["task"],
            registry=registry,
        )
        self.schema_lookups = counter("schema_cache_lookups", "Schemas sent to /v1/extract.", "outcome")
        self._results = counter("results", "Results of /v1/extract.", "task", "needs_review")
        self._unfamiliar = counter("unfamiliar_texts", "Texts unlike those that their task was fitted on.", "task")
        self._fallbacks = counter("fallbacks", "Results that the fallback gave.", "task")
        self._input_tokens = counter("input_tokens", "Tokens of prompts and texts.")
        self._cached_tokens = counter("cached_tokens", "Input tokens that were found in the prompt cache.")
        self._output_tokens = counter("output_tokens", "Tokens written.")

    def count_result(self, task: str, result: Result[Any]) -> None:
        self.count_work(task, result)
        self._results.labels(task, str(result.needs_review).lower()).inc()
        self._fallbacks.labels(task).inc(result.source == "fallback")

    def count_work(self, task: str, outcome: object) -> None:
        """Also for a task's own outcome, where a fallback's took its place."""
        if isinstance(outcome, Result):
            self.count_tokens(outcome.usage)
            self._unfamiliar.labels(task).inc(any(own.code == "unfamiliar_text" for own in outcome.review_reasons))

    def count_tokens(self, usage: Usage) -> None:
        self._input_tokens.inc(usage.input_tokens)
        self._cached_tokens.inc(usage.cached_tokens)
        self._output_tokens.inc(usage.output_tokens)
