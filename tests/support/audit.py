"""What each client asked of the API server, from its audit log."""

import json
from typing import NamedTuple

WRITE_VERBS = {"create", "update", "patch", "delete", "deletecollection"}


class Call(NamedTuple):
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    user: str
    user_agent: str


class Audit:
    """Sees the calls that end after it was made."""

    def __init__(self, cluster):
        self._log = cluster.audit_log
        self._start = self._log.stat().st_size

    def calls(self, user_agent=""):
        """The calls of clients whose user agent starts with `user_agent`. A watch counts once."""
        with self._log.open("rb") as log:
            log.seek(self._start)
            lines = log.read().split(b"\n")[:-1]
        events = (json.loads(line) for line in lines if line.startswith(b'{"kind":"Event"'))
        return [
            _call(event)
            for event in events
            if event.get("userAgent", "").startswith(user_agent)
            and (event["stage"] == "ResponseStarted") == (event["verb"] == "watch")
        ]

    def writes(self, user_agent="", *resources):
        """The writes among them, refused ones too; only to `resources` (plurals), if given."""
        return [
            call
            for call in self.calls(user_agent)
            if call.verb in WRITE_VERBS
            # A TokenReview is created, but never stored.
            and (call.resource in resources if resources else call.resource != "tokenreviews")
        ]


def _call(event):
    target = event.get("objectRef", {})
    return Call(
        event["verb"],
        *(target.get(field, "") for field in ("resource", "subresource", "namespace", "name")),
        event.get("responseStatus", {}).get("code", 0),
        event["user"].get("username", ""),
        event.get("userAgent", ""),
    )
