"""The installation as a whole: its Deployment, its key services' namespace, and its teardown."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from maas_operator.controller.errands import Errand, Errands, mark
from maas_operator.controller.old_ties import untie
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan, Ref
from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.platform import trust
from maas_operator.platform.lifecycle import is_tearing_down, operator_deployment
from maas_operator.platform.prerequisites import secret_text
from maas_operator.platform.route_admission import RECORD, route_admission
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.config import CONFIG_KEY

TEARDOWN_COMPLETED = "maas.opendatahub.io/teardown-completed"


def _plan(catalog: Catalog, _: Key) -> Plan:
    own = catalog.live(kinds.DEPLOYMENT, operator_deployment(catalog.settings))
    # Nothing is deleted while the operator could still be collected with the Config.
    if own and (freeing := untie(own)):
        return Errands(errands=freeing)
    if not is_tearing_down(catalog):
        resumed = mark(own, {"annotations": {TEARDOWN_COMPLETED: None}})
        return Errands(initial=[*_database(catalog)], errands=[*resumed, *_admission(catalog)])
    if ai_tenants := catalog.keys(kinds.AI_TENANT):
        return Plan(unwanted=[Ref(kinds.AI_TENANT, key) for key in ai_tenants])
    if catalog.live(kinds.CONFIG, CONFIG_KEY):
        return Plan(unwanted=[Ref(kinds.CONFIG, CONFIG_KEY)])
    return Errands(errands=mark(own, {"annotations": {TEARDOWN_COMPLETED: "true"}}))


def _admission(catalog: Catalog) -> list[Errand]:
    if (admission := route_admission(catalog)) is None:
        return []
    namespace = catalog.live(kinds.NAMESPACE, Key("", catalog.settings.api_namespace))
    return mark(namespace, {"labels": admission.labels, "annotations": {RECORD: admission.record}})


def _database(catalog: Catalog) -> Iterator[Object]:
    """For key services that have a namespace of their own: the Secret from the operator's."""
    home, target = catalog.settings.controller_namespace, catalog.settings.api_namespace
    url = secret_text(catalog, Key(home, DATABASE_SECRET), DATABASE_URL_FIELD)
    if url and home != target and catalog.get(kinds.NAMESPACE, Key("", target)):
        yield kinds.SECRET.new(
            Key(target, DATABASE_SECRET),
            {"annotations": {"maas.opendatahub.io/migrated-from": home}},
            data={DATABASE_URL_FIELD: trust.encoded(qualified(url, home))},
        )


def qualified(url: str, namespace: str) -> str:
    """The URL as seen from another namespace."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    user, at, place = parts.netloc.rpartition("@")
    host, colon, port = place.partition(":")
    if "." in host or host in ("", "localhost") or host.startswith("["):
        return url
    netloc = f"{user}{at}{host}.{namespace}.svc.cluster.local{colon}{port}"
    return parts._replace(netloc=netloc).geturl()


INSTALLATION = Generator("installation", _plan, {}, always=[CONFIG_KEY])
