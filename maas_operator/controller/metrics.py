"""The operator's Prometheus metrics."""

import functools
from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from maas_operator.kube.feed import Feed
from maas_operator.resources.kinds import our_kinds

RECONCILES = Counter("maas_operator_reconciles", "Reconciles.", ["reconciler"])
ERRORS = Counter("maas_operator_reconcile_errors", "Reconciles that failed.", ["reconciler"])
DURATION = Histogram(
    "maas_operator_reconcile_duration_seconds",
    "The time of a reconcile, with its writes.",
    ["reconciler"],
    buckets=(0.001, 0.01, 0.05, 0.25, 1, 5),
)
QUEUE_DEPTH = Gauge("maas_operator_queue_depth", "Subjects that wait to be reconciled.", ["queue"])
WRITES = Counter(
    "maas_operator_writes", "Writes to the API server, but the Lease.", ["kind", "verb"]
)
LEADER = Gauge("maas_operator_leader", "1 while this replica is the one that writes.")
ADMISSIONS = Counter("maas_operator_admissions", "Admission reviews.", ["kind", "result"])


@functools.cache
def _series(reconciler: str) -> tuple[Counter, Histogram]:
    ERRORS.labels(reconciler)  # So that a rate of errors exists before the first.
    return RECONCILES.labels(reconciler), DURATION.labels(reconciler)


def note_reconcile(reconciler: str, seconds: float) -> None:
    count, duration = _series(reconciler)
    count.inc()
    duration.observe(seconds)


class FeedCollector(Collector):
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def collect(self) -> Iterator[GaugeMetricFamily]:
        ages = GaugeMetricFamily(
            "maas_operator_watch_age_seconds",
            "The time since the API server last answered a watch; under 15 when all is well.",
            labels=["kind"],
        )
        watchers = sorted(self._feed.watchers, key=lambda watcher: watcher.age)
        for name, age in {one.watch.kind.crd_name: one.age for one in watchers}.items():
            ages.add_metric([name.rstrip(".")], age)
        yield ages

        catalog = self._feed.catalog
        phases = Tally(
            (kind.name, (catalog.live(kind, key) or {}).get("status", {}).get("phase", ""))
            for kind in our_kinds()
            for key in catalog.keys(kind)
        )
        resources = GaugeMetricFamily(
            "maas_operator_resources", "Our custom resources.", labels=["kind", "phase"]
        )
        for series, count in phases.items():
            resources.add_metric(series, count)
        yield resources
