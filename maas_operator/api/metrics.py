"""The Go service's metrics under the same names, so that dashboards keep working."""

import re
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from maas_operator.kube.reviews import Reviews

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics(Collector):
    def __init__(self, tenant: str, reviews: Reviews) -> None:
        self._tenant = tenant
        self._reviews = reviews
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        labels = ["method", "route", "status", "tenant_name"]
        self._requests = Counter(
            "maas_api_http_requests", "Requests answered.", labels, registry=registry
        )
        self._seconds = Histogram(
            "maas_api_http_request_duration_seconds",
            "Time to answer a request.",
            labels,
            registry=registry,
            buckets=_BUCKETS,
        )
        in_flight = Gauge(
            "maas_api_http_requests_in_flight", "Open requests.", ["method"], registry=registry
        )
        # Looking labels up costs more than counting.
        self.in_flight = cache(in_flight.labels)
        self._series = cache(self._new_series)
        self.validations = self._results(
            "maas_api_key_validation", "Keys validated.", "valid", "invalid", "error"
        )
        self.mints = self._results(
            "maas_api_token_mint", "Keys asked for.", "success", "rejected", "failure"
        )

    def answered(self, method: str, route: str, status: int, seconds: float) -> None:
        requests, durations = self._series(method, route, status)
        requests.inc()
        durations.observe(seconds)

    def collect(self) -> Iterator[CounterMetricFamily]:
        hits, misses = self._reviews.verdict_hits, self._reviews.verdict_misses
        yield CounterMetricFamily("sar_cache_hits", "Access reviews served from memory.", hits)
        yield CounterMetricFamily("sar_cache_misses", "Access reviews that took a call.", misses)

    def _new_series(self, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
        template = re.sub(r"\{(\w+)\}", lambda name: f":{name[1].replace('_', '-')}", route)
        labels = method, template, str(status), self._tenant
        return self._requests.labels(*labels), self._seconds.labels(*labels)

    def _results(self, name: str, meaning: str, *results: str) -> dict[str, Counter]:
        counter = Counter(name, meaning, ["tenant_name", "result"], registry=self.registry)
        return {result: counter.labels(self._tenant, result) for result in results}
