"""Remembers who read what, so that a change redoes only the work that depended on it.

Nobody lists by hand what an edit affects; a forgotten entry there would be a stale grant.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Reader:
    """A computation that is told, once, when something it read has changed."""

    __slots__ = ("on_change", "topics")

    def __init__(self, on_change: Callable[[], object]) -> None:
        self.on_change = on_change
        self.topics: tuple[Hashable, ...] = ()


class Tracker:
    def __init__(self) -> None:
        # Most topics have one reader, and a set for each would outweigh the objects themselves.
        self._readers: dict[Hashable, Reader | set[Reader]] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._reading: set[Hashable] | None = None

    def read(self, topic: Hashable) -> None:
        if self._reading is not None:
            self._reading.add(topic)

    def changed(self, topic: Hashable) -> None:
        readers = self._readers.pop(topic, ())
        for reader in [readers] if isinstance(readers, Reader) else readers:
            if reader.topics:
                self.release(reader)
                reader.on_change()

    def run(self, reader: Reader, compute: Callable[..., T], *args: Any) -> T:
        """Calls `compute`, and subscribes `reader` to all that it reads, even if it raises."""
        self.release(reader)
        topics: set[Hashable] = set()
        outer, self._reading = self._reading, topics
        try:
            return compute(*args)
        finally:
            self._reading = outer
            reader.topics = tuple(topics)
            for topic in topics:
                others = self._readers.setdefault(topic, reader)
                if isinstance(others, set):
                    others.add(reader)
                elif others is not reader:
                    self._readers[topic] = {others, reader}

    def release(self, reader: Reader) -> None:
        for topic in reader.topics:
            readers = self._readers.get(topic)
            if isinstance(readers, set):
                readers.discard(reader)
            if readers is reader or readers == set():
                del self._readers[topic]
        reader.topics = ()

    def remember(self, topic: Hashable, compute: Callable[..., T], *args: Any) -> T:
        """The result of `compute`, kept until something it read changes.

        An empty result is not kept, so questions about things that do not exist take no memory.
        """
        result: T | None = self._remembered.get(topic)
        if result is not None:
            self.read(topic)
            return result
        reader = Reader(partial(self._forget, topic))
        try:
            result = self.run(reader, compute, *args)
        finally:
            if result:
                self._remembered[topic] = result
                self.read(topic)
            else:
                if self._reading is not None:
                    self._reading.update(reader.topics)
                self.release(reader)
        return result

    def _forget(self, topic: Hashable) -> None:
        del self._remembered[topic]
        self.changed(topic)
