"""The operators' writes, from the API server's audit log."""

import json
from datetime import datetime
from typing import Any, NamedTuple

from tests.support.audit import WRITE_VERBS

_CREDENTIAL = "authentication.kubernetes.io/credential-id"
_EVENT_START = b'{"kind":"Event"'


class Write(NamedTuple):
    by: Any
    what: str
    is_lease: bool
    succeeded: bool
    received: datetime
    answered: datetime

    @property
    def holds_lease(self):
        return self.is_lease and self.succeeded


class OperatorWrites:
    """Sees the writes that end after it was made, or all."""

    def __init__(self, site, from_start=False):
        self._log = site.cluster.audit_log
        self._position = 0 if from_start else self._log.stat().st_size
        self._operators = {operator.credential: operator for operator in site.operators}

    def news(self):
        with self._log.open("rb") as log:
            log.seek(self._position)
            lines, _, _ = log.read().rpartition(b"\n")
        self._position += len(lines)
        # An API server that was killed may have left half a line before its successor's first.
        events = (line.rpartition(_EVENT_START) for line in lines.split(b"\n"))
        writes = (self._write(json.loads(start + rest)) for _, start, rest in events if start)
        return list(filter(None, writes))

    def _write(self, event):
        (credential,) = event["user"].get("extra", {}).get(_CREDENTIAL, [""])
        resource = event.get("objectRef", {}).get("resource", "")
        is_write = event["verb"] in WRITE_VERBS and not resource.endswith("reviews")
        if not is_write or credential not in self._operators:
            return None
        code = event["responseStatus"]["code"]
        return Write(
            self._operators[credential],
            f"{event['verb']} {event['requestURI'].partition('?')[0]} ({code})",
            resource == "leases",
            code < 300,
            datetime.fromisoformat(event["requestReceivedTimestamp"]),
            datetime.fromisoformat(event["stageTimestamp"]),
        )
