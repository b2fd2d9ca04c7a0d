"""What the run did and saw. Times are `time.monotonic()`."""

import math
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Span:
    start: float = field(default_factory=time.monotonic)
    end: float = math.inf

    def close(self):
        self.end = min(self.end, time.monotonic())

    def overlap(self, other):
        """In seconds; negative if the two are apart."""
        return min(self.end, other.end) - max(self.start, other.start)


class Right(NamedTuple):
    """One of the three things that a call needs: a grant, a subscription or a key."""

    kind: str
    holder: str
    model: str = ""


class ApiKey(NamedTuple):
    id: str
    secret: str
    user: str
    subscription: str

    @property
    def right(self):
        return Right("key", self.id)


@dataclass
class Call:
    key: ApiKey
    model: str
    tokens: int
    """What the backend reports."""
    largest_estimate: int
    steady: bool
    """Its rights are never withdrawn, so only an outage excuses its failure."""
    span: Span = field(default_factory=Span)
    status: int = 0
    finished: bool = False
    refused: bool = False
    """By the sidecar, which then charges nothing."""
    detail: str = ""

    @property
    def account(self):
        return self.key.subscription, self.model, self.key.user

    @property
    def rights(self):
        grant = Right("grant", self.key.user, self.model)
        paid = Right("subscription", self.key.subscription, self.model)
        return [self.key.right] if self.steady else [self.key.right, grant, paid]


class Injection(NamedTuple):
    name: str
    span: Span


class PolicyVersion(NamedTuple):
    name: str
    uid: str
    whole: bool
    """It exists, with what its standing contributor put there."""


class Journal:
    def __init__(self):
        self.started = time.monotonic()
        self.calls = []
        self.keys = []
        self.failed_key_requests = []
        self.rights = defaultdict(list)
        """Each from before it was asked for, until its withdrawal was acknowledged."""
        self.injections = []
        self.outages = []
        """While a server that calls need is down."""
        self.api_outages = []
        self.policy_versions = []
        self.mishaps = []
        """Faults that the platform did not get over, and errors of the run itself."""

    def holds(self, right):
        spans = self.rights[right]
        return bool(spans) and spans[-1].end == math.inf

    def give(self, right):
        if not self.holds(right):
            self.rights[right].append(Span())

    def withdraw(self, right):
        self.rights[right][-1].close()

    def when(self, span):
        during = [one.name for one in self.injections if one.span.overlap(span) >= 0]
        return f"at {span.start - self.started:.1f} s ({', '.join(during) or 'no fault'})"


@contextmanager
def noted_in(spans):
    spans.append(span := Span())
    try:
        yield
    finally:
        span.close()
