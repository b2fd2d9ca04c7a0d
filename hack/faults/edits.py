"""The administrator: what stands throughout, and the edits that never stop."""

from hack.faults.clients import STANDING, STEADY, username
from hack.faults.journal import Right
from hack.faults.site import insist
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY, SUBSCRIPTION, kind_of
from maas_operator.sandbox.waiting import wait_for
from tests.support import objects

SHARED_MODELS = ("first", "second", "third")
"""Each has a standing grant and subscription, so its policies must never go."""
MODELS = (*SHARED_MODELS, "spare")
VISITORS = "visitors"
"""The namespace of the users whose rights come and go."""
VISITOR_NAMES = ("ann", "ben", "cy")
WINDOW_SECONDS = 24 * 3600

_BURST = 8


def _group(namespace):
    return [f"system:serviceaccounts:{namespace}"]


def _subscription(name, models, namespace, limit=10**9):
    rates = [(limit, f"{WINDOW_SECONDS // 3600}h")]
    return objects.subscription(name, *models, groups=_group(namespace), rates=rates)


class Administrator:
    def __init__(self, cluster, journal):
        self._cluster, self._journal = cluster, journal
        self.manifests = {}
        """The input as it was last acknowledged."""

    def set_up(self):
        for model in MODELS:
            self._apply(objects.service(model))
            self._apply(objects.model_ref(model))
        self._apply(objects.grant(STANDING, *SHARED_MODELS, groups=_group(STEADY)))
        self._apply(_subscription(STANDING, SHARED_MODELS, STEADY))
        for name in VISITOR_NAMES:
            self._set(SUBSCRIPTION, name, name, MODELS, _subscription(name, MODELS, VISITORS))

    def edit(self, random):
        """Rewrites or deletes one visitor's grant or subscription."""
        name = random.choice(VISITOR_NAMES)
        models = random.sample(MODELS, random.randint(0, len(MODELS)))
        if random.random() < 0.6:
            user = username(VISITORS, name)
            grant = objects.grant(name, *models, users=[user], groups=())
            self._set(AUTH_POLICY, name, user, models, grant)
        else:
            limit = 10**9 - random.randrange(1000)
            self._set(
                SUBSCRIPTION, name, name, models, _subscription(name, models, VISITORS, limit)
            )

    def burst(self, random):
        """Edits that give the leader many writes at once, and nobody any right."""
        limit = random.randint(1, 10**6)
        manifests = [_subscription(f"idle-{n}", MODELS, "nobody", limit) for n in range(_BURST)]
        insist(self._cluster.apply_all, manifests)
        self.manifests |= {(SUBSCRIPTION, Key.of(one)): one for one in manifests}

    def _set(self, kind, name, holder, models, manifest):
        word = "grant" if kind is AUTH_POLICY else "subscription"
        for model in models:
            self._journal.give(Right(word, holder, model))
        key = Key(objects.HOME, name)
        if models:
            self._apply(manifest)
        else:
            insist(self._cluster.delete, kind, key)
            self.manifests.pop((kind, key), None)
        for model in set(MODELS) - set(models):
            if self._journal.holds(right := Right(word, holder, model)):
                self._journal.withdraw(right)

    def _apply(self, manifest):
        def lasts():
            # An object that waits for its finalizer takes the edit, and then goes.
            return "deletionTimestamp" not in insist(self._cluster.apply, manifest)["metadata"]

        wait_for(lasts, f"the deleted {manifest['kind']} {Key.of(manifest)} to go")
        self.manifests[kind_of(manifest), Key.of(manifest)] = manifest
