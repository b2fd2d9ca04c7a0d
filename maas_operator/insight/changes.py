"""What differs between two states, told by its effect on callers."""

import difflib
from collections.abc import Iterator
from typing import Literal

from maas_operator.dataplane.access import Refusal, subscription_for_key
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.policies.config_size import list_growth_warnings
from maas_operator.dataplane.tenants import tenants
from maas_operator.insight.answer import Answer, limits_text
from maas_operator.insight.audience import Audience, Path, Reach, Subject, subjects
from maas_operator.offline import Outcome
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import MODEL_REF, SUBSCRIPTION, AnyKind, kind_of, our_kinds
from maas_operator.resources.manifests import to_yaml
from maas_operator.wording import some_of

Effect = Literal["loses", "may lose", "gains", "may gain"]
_EFFECT_ORDER = {"loses": 0, "may lose": 1, "gains": 2, "may gain": 3}


class AccessChange(Answer):
    change: Effect
    kind: str
    name: str
    model: str
    subscription: str
    detail: str


class LimitChange(Answer):
    model: str
    subscription: str
    before: str
    after: str


class CounterReset(Answer):
    model: str
    subscription: str
    window: str
    cause: str


class KeyChange(Answer):
    """The subscription that a subject's new API keys are bound to. Existing keys keep theirs."""

    kind: str
    name: str
    before: str
    after: str


class ObjectChange(Answer):
    change: Literal["added", "changed", "removed"]
    kind: str
    name: str
    diff: str = ""


class Changes(Answer):
    different: bool
    access: list[AccessChange]
    limits: list[LimitChange]
    counter_resets: list[CounterReset]
    new_keys: list[KeyChange]
    objects: list[ObjectChange]
    generated: list[ObjectChange]
    warnings: list[str]
    """What has no effect after the change, and had before or was not there; and size limits."""


def compare(before: Outcome, after: Outcome, with_generated: bool) -> Changes:
    access: list[AccessChange] = []
    limits: list[LimitChange] = []
    resets: list[CounterReset] = []
    for key in sorted({*before.catalog.keys(MODEL_REF), *after.catalog.keys(MODEL_REF)}):
        old, new = Audience(before.catalog, key), Audience(after.catalog, key)
        if (old.granted, old.owners) != (new.granted, new.owners) or _moved(old, new):
            access += _access_changes(key, old, new)
        limits += _limit_changes(key, old, new)
        resets += _resets(key, old, new, after.catalog)
    access.sort(key=lambda change: _EFFECT_ORDER[change.change])
    keys = list(_key_changes(before.catalog, after.catalog))
    objects = list(_object_changes(_declared(before), _declared(after), with_diff=False))
    generated = []
    if with_generated:
        generated = list(_object_changes(_generated(before), _generated(after), with_diff=True))
    known = set(before.without_effect)
    warnings = [warning for warning in after.without_effect if warning not in known]
    warnings += list_growth_warnings(before.catalog, after.catalog)
    found = access, limits, resets, keys, objects, generated
    return Changes(any(found), *found, warnings)


def _moved(old: Audience, new: Audience) -> bool:
    """To another tenant, whose subscriptions are others even where their names are the same."""
    return bool(old.model and new.model and old.model.tenant.name != new.model.tenant.name)


def _access_changes(key: Key, old: Audience, new: Audience) -> Iterator[AccessChange]:
    moved = _moved(old, new)
    for path in sorted(old.paths() | new.paths()):
        was, now = old.reach(path), new.reach(path)
        for pair in [(was, Reach.NONE), (Reach.NONE, now)] if moved else [(was, now)]:
            if effect := _effect(path, *pair):
                detail = _detail(key, effect, path, old, new)
                yield AccessChange(effect, *path[0], str(key), path[1], detail)


def _effect(path: Path, was: Reach, now: Reach) -> Effect | None:
    if was == now:
        return None
    if Reach.SURE not in (was, now):
        return "may gain" if now > was else "may lose"
    if not path[1]:
        return None  # The subject's entry for that subscription says it.
    return "gains" if now > was else "loses"


def _detail(key: Key, effect: Effect, path: Path, old: Audience, new: Audience) -> str:
    subject, name = path
    if effect.startswith("may"):
        side = new if effect == "may gain" else old
        if name:
            return f"if also {_any_of(side.granted)}"
        return f"if also {_any_of({owner for some in side.owners.values() for owner in some})}"
    others = [one for one in new.usable_by(subject) if new.reach((subject, one)) is Reach.SURE]
    if effect == "gains":
        limits = limits_text(new.subscriptions[name].rates[key])
        ambiguous = len(others) > 1 and len(old.usable_by(subject)) == 1
        return limits + ("; calls with a token must now name a subscription" if ambiguous else "")
    if others and not _moved(old, new):
        return f"keys bound to it get 403; can use {some_of(others, 3)}"
    return "unless granted as another subject" if new.reach(path) is Reach.MAYBE else ""


def _any_of(some: set[Subject]) -> str:
    return ("one of " if len(some) > 1 else "") + some_of(sorted(some), 3)


def _kept(old: Audience, new: Audience) -> list[str]:
    return (
        [] if _moved(old, new) else [one for one in new.subscriptions if one in old.subscriptions]
    )


def _limit_changes(key: Key, old: Audience, new: Audience) -> Iterator[LimitChange]:
    for name in _kept(old, new):
        was, now = old.subscriptions[name].rates[key], new.subscriptions[name].rates[key]
        if {rate.seconds: rate.limit for rate in was} != {rate.seconds: rate.limit for rate in now}:
            yield LimitChange(str(key), name, limits_text(was), limits_text(now))


def _resets(key: Key, old: Audience, new: Audience, catalog: Catalog) -> Iterator[CounterReset]:
    """A counter belongs to a subscription, a model and a window; under Kuadrant, to a route too."""
    if not (old.model and new.model):
        return
    rerouted = catalog.settings.sidecar_mode == "kuadrant" and old.model.route != new.model.route
    kept = set(_kept(old, new))
    left = {one: name for name, owners in old.owners.items() if name not in kept for one in owners}
    for name, subscription in new.subscriptions.items():
        cause, running = "the window is new", set()
        if name not in kept:
            replaced = sorted({left[owner] for owner in new.owners[name] if owner in left})
            if not replaced:
                continue
            cause = f"it replaces {some_of(replaced, 3)}"
        elif rerouted:
            cause = f"the route becomes {new.model.route}"
        else:
            running = {rate.seconds for rate in old.subscriptions[name].rates[key]}
        for rate in subscription.rates[key]:
            if rate.seconds not in running:
                yield CounterReset(str(key), name, rate.window, cause)


def _key_changes(before: Catalog, after: Catalog) -> Iterator[KeyChange]:
    concerned: set[tuple[str, Subject]] = set()
    for key in {*before.keys(SUBSCRIPTION), *after.keys(SUBSCRIPTION)}:
        old, new = before.get(SUBSCRIPTION, key), after.get(SUBSCRIPTION, key)
        if (old and old.spec) != (new and new.spec):
            for subscription in filter(None, (old, new)):
                concerned |= {(key.namespace, one) for one in subjects(*subscription.owners)}
    for namespace, subject in sorted(concerned):
        was, now = (_default(catalog, namespace, subject) for catalog in (before, after))
        if was and now and was != now:
            yield KeyChange(*subject, was, now)


def _default(catalog: Catalog, namespace: str, subject: Subject) -> str:
    tenant = tenants(catalog).by_namespace.get(namespace)
    bound = subscription_for_key(catalog, tenant, subject.caller()) if tenant else None
    return "" if bound is None or isinstance(bound, Refusal) else bound.metadata.name


_Objects = dict[tuple[str, Key, str], Object]


def _place(kind: AnyKind, key: Key) -> tuple[str, Key, str]:
    return kind.name, key, kind.group


def _declared(outcome: Outcome) -> _Objects:
    """The users' objects of our kinds, less what means nothing to us or is only a default."""
    generated = {(kind_of(raw), Key.of(raw)) for raw in outcome.generated}
    return {
        _place(kind, resource.key): {
            "spec": getattr(resource, "spec").model_dump(),  # noqa: B009
            "annotations": {
                name: value
                for name, value in resource.metadata.annotations.items()
                if "opendatahub.io/" in name
            },
        }
        for kind in our_kinds()
        for resource in outcome.catalog.all(kind)
        if (kind, resource.key) not in generated
    }


def _generated(outcome: Outcome) -> _Objects:
    return {_place(kind_of(raw), Key.of(raw)): raw for raw in outcome.generated}


def _object_changes(before: _Objects, after: _Objects, with_diff: bool) -> Iterator[ObjectChange]:
    for place in sorted({*before, *after}):
        old, new = before.get(place), after.get(place)
        if old != new:
            yield ObjectChange(
                "added" if old is None else "removed" if new is None else "changed",
                kind=place[0],
                name=str(place[1]),
                diff=_unified(f"{place[0]}/{place[1]}", old, new) if with_diff else "",
            )


def _unified(name: str, old: Object | None, new: Object | None) -> str:
    was, now = (to_yaml([raw]).splitlines() if raw else [] for raw in (old, new))
    return "\n".join(difflib.unified_diff(was, now, f"a/{name}", f"b/{name}", lineterm=""))
