"""Metrics that every request updates.

prometheus_client takes a lock and checks its labels on each update, which would add up to a
fifth of a small request's cost. The sidecar has one thread, so plain numbers are enough.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector


class Counter(Collector):
    def __init__(self, name: str, documentation: str, labels: Sequence[str] = ()) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self.counts: defaultdict[tuple[str, ...], int] = defaultdict(int, {} if labels else {(): 0})
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, count in self.counts.items():
            family.add_metric(labels, count)
        yield family


class Series:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Histogram(Collector):
    def __init__(
        self, name: str, documentation: str, labels: Sequence[str], bounds: Sequence[float]
    ) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self._edges = [*map(str, bounds), "+Inf"]
        self.series: defaultdict[tuple[str, ...], Series] = defaultdict(lambda: Series(bounds))
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, series in self.series.items():
            buckets = list(zip(self._edges, accumulate(series.counts), strict=True))
            family.add_metric(labels, buckets, series.total)
        yield family


SUCCESS = Counter("ipp_success", "Requests that passed every plugin.")
REFUSALS = Counter("ipp_refusals", "Requests that the sidecar answered itself.", ["code"])
FIELD_NOT_FOUND = Counter("ipp_body_field_not_found", "Bodies without the field.", ["field"])
FIELD_EMPTY = Counter("ipp_body_field_empty", "Bodies in which the field was empty.", ["field"])
PLUGIN_DURATION = Histogram(
    "ipp_plugin_duration_seconds",
    "Time in one hook of a plugin.",
    ["extension_point", "plugin_type", "plugin_name"],
    (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1),
)
FIRST_CHUNK = Histogram(
    "ipp_request_ttft_seconds",
    "Time from a request's headers to its response's first chunk, for published models.",
    ["model"],
    (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0),
)
