"""Finding the models that a question is about."""

from difflib import get_close_matches
from urllib.parse import urlsplit

from maas_operator.dataplane import names
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.models import published
from maas_operator.dataplane.tenants import Tenancy, home_tenant, tenants
from maas_operator.insight.answer import QuestionError
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import MODEL_REF


def find_model(catalog: Catalog, text: str, namespace: str = "") -> Key:
    """The MaaSModelRef that a name, alias, path or URL means. It need not exist."""
    if catalog.live(MODEL_REF, exact := Key.parse(text, namespace)):
        return exact
    gateways = tenants(catalog).by_gateway
    if text.startswith(("/", "http://", "https://")):
        path = urlsplit(text).path
        found = [at[0].key for one in gateways if (at := names.model_at(catalog, one, path))]
        exact = Key.parse("/".join(path.split("/")[1:3]))
    else:
        found = [model.key for one in gateways if (model := names.model_named(catalog, one, text))]
        found = found or [key for key in catalog.keys(MODEL_REF) if key.name == text]
    found = [key for key in found if in_scope(catalog, key, namespace)]
    if len(found) > 1:
        choices = " or ".join(map(str, sorted(found)))
        raise QuestionError(f"{text!r} names several models. Pass --model {choices}.")
    return found[0] if found else exact


def similar_model(catalog: Catalog, key: Key) -> Key | None:
    known = {other.name: other for other in catalog.keys(MODEL_REF) if other != key}
    return next((known[name] for name in get_close_matches(key.name, known, 1, 0.7)), None)


def tenant_of(catalog: Catalog, key: Key) -> Tenancy:
    """A model's tenant; for one that has no place, the one that it is meant for."""
    if model := published(catalog, key):
        return model.tenant
    ref = catalog.get(MODEL_REF, key)
    named = tenants(catalog).by_name.get((ref and ref.spec.tenant_ref) or "")
    return named or home_tenant(catalog)


def in_scope(catalog: Catalog, key: Key, namespace: str) -> bool:
    """`-n` takes a model's namespace or its tenant's."""
    return namespace in ("", key.namespace) or namespace == tenant_of(catalog, key).namespace
