"""The parts that routes work with."""

import asyncio
from dataclasses import dataclass

from maas_operator.api.metrics import Metrics
from maas_operator.api.storage.database import Database
from maas_operator.api.storage.lookup import KeyLookup
from maas_operator.api.storage.store import KeyStore
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tenants import home_tenant, max_key_days
from maas_operator.identity.authenticator import Authenticator
from maas_operator.kube.client import Client
from maas_operator.kube.reviews import Reviews


@dataclass(frozen=True)
class Service:
    client: Client
    catalog: Catalog
    synced: asyncio.Event
    """Until it is set the catalog is incomplete, and nothing may be decided from it."""
    database: Database
    store: KeyStore
    lookup: KeyLookup
    reviews: Reviews
    authenticator: Authenticator
    metrics: Metrics
    fixed_key_days: int | None

    @property
    def max_key_days(self) -> int:
        return self.fixed_key_days or max_key_days(self.catalog, home_tenant(self.catalog))
