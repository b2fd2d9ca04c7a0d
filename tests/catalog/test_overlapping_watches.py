"""Objects that move between the watches of one kind, or that several watches select."""

import asyncio
import itertools

import pytest

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.kube.client import connect
from maas_operator.kube.feed import Feed, Watch
from maas_operator.kube.mirror import Mirror
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import CONFIG_MAP
from tests.support import rbac
from tests.support.waiting import wait_until_async

KEY = Key("default", "shared")
WATCHES = {label: Watch(CONFIG_MAP, {label: "true"}) for label in "ab"}
STATES = ["a", "b", "ab", ""]


def build_config_map(labels, key=KEY, **metadata):
    return CONFIG_MAP.new(key, {"labels": dict.fromkeys(labels, "true"), **metadata})


def build_events(history, label, skipped_count=0):
    """Return what one watch reports for `history`, a list of label sets indexed by version - 1.

    The watch is disconnected for `skipped_count` versions after the first, and then relists.
    """
    events, is_selected = [], False
    for version, labels in enumerate(history, start=1):
        if 1 < version <= 1 + skipped_count:
            continue
        if label in labels or is_selected:
            events.append((label, version, labels))
        is_selected = label in labels
    return events


def generate_interleavings(first_events, second_events):
    event_count = len(first_events) + len(second_events)
    for indexes in itertools.combinations(range(event_count), len(first_events)):
        first, second = iter(first_events), iter(second_events)
        yield [next(first if index in indexes else second) for index in range(event_count)]


def replay_events(events):
    """Return the cached resourceVersion after each event, 0 while the object is not cached."""
    mirror, versions = Mirror(Catalog(Settings())), []
    for label, version, labels in events:
        if label in labels:
            raw = build_config_map(labels, resourceVersion=str(version))
            mirror.record_presence(WATCHES[label].covers, raw)
        else:
            mirror.record_absence(WATCHES[label].covers, CONFIG_MAP, KEY, version)
        versions.append(mirror.catalog.version(CONFIG_MAP, KEY))
    return versions


@pytest.mark.parametrize("skipped_count", [0, 1, 2])
def test_cache_converges_for_every_event_order(skipped_count):
    for history in itertools.product(STATES, repeat=4):
        streams = build_events(history, "a", skipped_count), build_events(history, "b")
        for events in filter(None, generate_interleavings(*streams)):
            versions = replay_events(events)
            assert versions[-1] == (len(history) if history[-1] else 0), events
            cached_versions = list(filter(None, versions))
            assert cached_versions == sorted(cached_versions), events


def test_object_stays_cached_while_one_watch_selects_it():
    events = [("a", 1, "ab"), ("b", 1, "ab"), ("a", 2, "b"), ("b", 2, "b")]
    assert replay_events(events) == [1, 1, 1, 2]


def test_late_write_response_does_not_restore_deleted_object():
    mirror = Mirror(Catalog(Settings()))
    mirror.record_presence(WATCHES["a"].covers, build_config_map("a", resourceVersion="1"))
    mirror.record_absence(WATCHES["a"].covers, CONFIG_MAP, KEY, 3)
    mirror.observe(build_config_map("a", resourceVersion="2"))
    assert mirror.catalog.keys(CONFIG_MAP) == []


def test_object_missing_after_etcd_restore_is_removed():
    mirror = Mirror(Catalog(Settings()))
    for watch in WATCHES.values():
        mirror.record_presence(watch.covers, build_config_map("ab", resourceVersion="100"))
    for watch in WATCHES.values():
        mirror.rewind(CONFIG_MAP, [KEY], watch.covers)
        mirror.record_absence(watch.covers, CONFIG_MAP, KEY, 5)
    assert mirror.catalog.keys(CONFIG_MAP) == []


async def test_feed_keeps_relabelled_objects(cluster):
    transitions = {
        Key("default", f"from-{before}-to-{after or 'none'}"): (before, after)
        for before, after in itertools.permutations(STATES, 2)
        if before
    }

    async def apply_and_wait(labels_by_key):
        # Each watch delivers in order, so its sentinel arrives after its other events.
        sentinels = {Key("default", f"{label}-{next(counter)}"): label for label in WATCHES}
        for key, labels in (labels_by_key | sentinels).items():
            await asyncio.to_thread(cluster.apply, build_config_map(labels, key))
        await wait_until_async(lambda: set(sentinels) <= set(catalog.keys(CONFIG_MAP)))

    catalog, counter = Catalog(Settings()), itertools.count()
    async with (
        connect("test", str(rbac.create_operator_kubeconfig(cluster))) as client,
        Feed(client, catalog, WATCHES.values()).running() as feed,
    ):
        await feed.synced.wait()
        await apply_and_wait({key: before for key, (before, _) in transitions.items()})
        await apply_and_wait({key: after for key, (_, after) in transitions.items()})
        cached_labels = {
            key: "".join(sorted(raw["metadata"]["labels"]))
            for key in transitions
            if (raw := catalog.live(CONFIG_MAP, key))
        }
        assert cached_labels == {key: after for key, (_, after) in transitions.items() if after}
        for key in transitions:
            await asyncio.to_thread(cluster.delete, CONFIG_MAP, key)
        await wait_until_async(lambda: transitions.keys().isdisjoint(catalog.keys(CONFIG_MAP)))
