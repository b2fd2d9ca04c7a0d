"""The routes on a Gateway that are under someone else's AuthPolicy, and so need no proof."""

from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.models import model_on
from maas_operator.dataplane.policies.targets import foreign_auth_policies, is_ours
from maas_operator.dataplane.route_rules import RouteMatch, list_route_matches, list_routes
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import GATEWAY, GRPC_ROUTE, HTTP_ROUTE, KUADRANT_AUTH
from maas_operator.resources.neighbours.conditions import find_condition

_FOREIGN_POLICIES = Index(KUADRANT_AUTH, lambda policy: [] if is_ours(policy) else [None])


def list_exemptions(catalog: Catalog, gateway: Key) -> dict[str, list[RouteMatch]]:
    """Return the exempt matches by Envoy route name. A published model's route is never exempt.

    Rules choose their own names, so a match is withheld while a route that is not exempt could
    serve the same request under the same name.
    """
    if not catalog.find(_FOREIGN_POLICIES, None):
        return {}
    exempt: dict[str, list[RouteMatch]] = {}
    guarded: dict[str, list[RouteMatch]] = {}
    for match, is_exempt in _classify_matches(catalog, gateway):
        (exempt if is_exempt else guarded).setdefault(match.route_name, []).append(match)
    return {
        name: safe_matches
        for name, matches in sorted(exempt.items())
        if (safe_matches := [m for m in matches if not any(map(m.overlaps, guarded.get(name, ())))])
    }


def _classify_matches(catalog: Catalog, gateway: Key) -> Iterator[tuple[RouteMatch, bool]]:
    covers_gateway = _has_foreign_policy(catalog, Ref(GATEWAY, gateway))
    for kind in (HTTP_ROUTE, GRPC_ROUTE):
        for route in list_routes(catalog, kind, gateway):
            ref = Ref(kind, route.key)
            is_published = kind is HTTP_ROUTE and model_on(catalog, route) is not None
            is_exempt = not is_published and (covers_gateway or _has_foreign_policy(catalog, ref))
            for match in list_route_matches(catalog, *ref):
                yield match, is_exempt


def _has_foreign_policy(catalog: Catalog, target: Ref) -> bool:
    """`Enforced` turns false for a moment with every edit, so only `Overridden` counts against."""
    for policy in foreign_auth_policies(catalog, target):
        accepted = find_condition(policy.status.conditions, "Accepted")
        enforced = find_condition(policy.status.conditions, "Enforced")
        is_overridden = enforced is not None and enforced.reason == "Overridden"
        if accepted and accepted.holds and not (is_overridden or policy.terminating):
            return True
    return False
