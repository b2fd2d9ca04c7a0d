"""Who can call a model, told by users and groups.

The cluster does not say who is in which group. So a subject that has only the grant, or only a
subscription, may still get through with the other half from another group.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from maas_operator.dataplane.access import (
    Admission,
    Caller,
    Refusal,
    decide,
    is_granted,
    owned,
    select,
)
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import grantees, subscriptions_of
from maas_operator.dataplane.models import published
from maas_operator.dataplane.oidc_claims import EVERYONE
from maas_operator.resources.base import Key
from maas_operator.resources.subscription import MaaSSubscription

_ACCOUNT, _ACCOUNTS = "system:serviceaccount:", "system:serviceaccounts"


def caller_named(user: str, groups: Iterable[str] = (), subscription: str = "") -> Caller:
    """With the groups that signing in adds, as `kubectl --as` does."""
    named = list(groups)
    if user.startswith(_ACCOUNT):
        named.append(f"{_ACCOUNTS}:{user.split(':')[2]}")
    if any(group.startswith(f"{_ACCOUNTS}:") for group in named):
        named.append(_ACCOUNTS)
    return Caller(user, tuple(dict.fromkeys([*named, EVERYONE])), subscription)


class Subject(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def caller(self, subscription: str = "") -> Caller:
        if self.kind == "user":
            return caller_named(self.name, (), subscription)
        # No policy can name this user, so only the group counts.
        return caller_named("\ud800", [self.name], subscription)

    @property
    def is_implied(self) -> bool:
        """Whether other subjects belong to it by their name alone."""
        return self.kind == "group" and self.name.startswith((EVERYONE, _ACCOUNTS))


def subjects(users: Iterable[str], groups: Iterable[str]) -> set[Subject]:
    return {Subject("user", name) for name in users} | {Subject("group", name) for name in groups}


class Reach(IntEnum):
    NONE = 0
    MAYBE = 1
    SURE = 2


Path = tuple[Subject, str]
"""A subject and the subscription that it calls on; empty for whichever it may have."""


class Audience:
    def __init__(self, catalog: Catalog, key: Key) -> None:
        self._catalog = catalog
        self.model = published(catalog, key)
        self.granted: set[Subject] = set()
        self.subscriptions: dict[str, MaaSSubscription] = {}
        """Those whose limit on the model is in force."""
        self.owners: dict[str, set[Subject]] = {}
        if self.model is None:
            return
        tenant = self.model.tenant
        if granted := grantees(catalog, tenant.namespace, key):
            self.granted = subjects(granted.users, granted.groups)
        for subscription in subscriptions_of(catalog, tenant.namespace, key):
            name, owners = subscription.metadata.name, subjects(*subscription.owners)
            sample = owners and select(catalog, tenant, min(owners).caller(name), key)
            if sample and not isinstance(sample, Refusal):
                self.subscriptions[name], self.owners[name] = subscription, owners
        self._grant_kinds = {subject.kind for subject in self.granted}
        self._owner_kinds = {subject.kind for some in self.owners.values() for subject in some}

    def paths(self) -> set[Path]:
        """Every way in that is worth naming."""
        everyone = Subject("group", EVERYONE)
        found = {(subject, "") for subject in self.granted}
        for name, owners in self.owners.items():
            if everyone in owners and everyone in self.granted:
                found.add((everyone, name))
            else:
                broad = any(owner.is_implied for owner in owners)
                found |= {(one, name) for one in (owners | self.granted if broad else owners)}
        return found

    def reach(self, path: Path) -> Reach:
        if self.model is None:
            return Reach.NONE
        subject, name = path
        question = self._catalog, self.model.tenant, subject.caller(name), self.model.key
        if name:
            if isinstance(decide(*question), Admission):
                return Reach.SURE
            has_half, others = not isinstance(select(*question), Refusal), self._grant_kinds
        else:
            has_half, others = is_granted(*question), self._owner_kinds
            if has_half and self.usable_by(subject):
                return Reach.SURE
        # Two users are never one person; any other pair can be.
        can_meet = "group" in others or (subject.kind == "group" and others)
        return Reach.MAYBE if has_half and can_meet else Reach.NONE

    def usable_by(self, subject: Subject) -> list[str]:
        """The subscriptions that pay for a subject's calls."""
        if self.model is None:
            return []
        mine = owned(self._catalog, self.model.tenant, subject.caller(), self.model.key)
        return [one.metadata.name for one in mine if one.metadata.name in self.subscriptions]
