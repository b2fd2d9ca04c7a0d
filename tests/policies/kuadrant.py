"""Runs generated policies on the sandbox's fake Authorino, and matches limits as the shim does."""

from typing import NamedTuple

from maas_operator.sandbox.kuadrant.authorino import AuthConfig
from maas_operator.sandbox.kuadrant.expressions import FAILED, evaluate, evaluate_predicates

__all__ = ["FAILED", "Answer", "Authorino", "evaluate", "matching_limits"]


class Answer(NamedTuple):
    status: int
    headers: dict
    """For the client on a refusal, for the backend otherwise."""
    body: str = ""
    identity: dict | None = None


class Authorino(AuthConfig):
    def check(self, request):
        status, headers, body, metadata = self.check_request(request)
        return Answer(status, headers, body, None if metadata is None else metadata["identity"])


def matching_limits(limits, request, identity):
    """The limits that count a request, each with its counter's values. An error skips a limit."""
    data = {"request": request, "auth": {"identity": identity}}
    return {
        name: [evaluate(counter["expression"], data) for counter in limit["counters"]]
        for name, limit in limits.items()
        if evaluate_predicates((entry["predicate"] for entry in limit["when"]), data) is True
    }
