"""The Secrets of the chart's trial databases.

A chart that generated the passwords would change them on each `helm template`.
"""

import secrets

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan
from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.platform.prerequisites import VALKEY_SECRET, VALKEY_URL_FIELD
from maas_operator.platform.trust import encoded
from maas_operator.resources.base import Key, Object
from maas_operator.resources.config import CONFIG_KEY
from maas_operator.resources.kinds import SECRET

_POSTGRESQL_URL = (
    "postgresql://maas:{}@maas-postgresql.{}.svc.cluster.local:5432/maas?sslmode=disable"
)
_VALKEY_URL = "redis://:{}@maas-valkey.{}.svc.cluster.local:6379"


def _plan_secrets(catalog: Catalog, _: Key) -> Plan:
    settings = catalog.settings
    databases = (
        (settings.trial_postgresql, DATABASE_SECRET, DATABASE_URL_FIELD, _POSTGRESQL_URL),
        (settings.trial_valkey, VALKEY_SECRET, VALKEY_URL_FIELD, _VALKEY_URL),
    )
    return Plan(
        initial=[
            _generate_secret(Key(settings.api_namespace, name), url_field, url_template)
            for is_enabled, name, url_field, url_template in databases
            if is_enabled
        ]
    )


def _generate_secret(key: Key, url_field: str, url_template: str) -> Object:
    """The Secret has no owner, because the database's volume outlives the installation."""
    password = secrets.token_hex(16)
    url = url_template.format(password, key.namespace)
    return SECRET.new(key, data={"password": encoded(password), url_field: encoded(url)})


TRIAL_DATABASES = Generator("trial-databases", _plan_secrets, {}, always=[CONFIG_KEY])
