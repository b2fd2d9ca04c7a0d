"""One key service a module, with two models that everyone below has some access to."""

import asyncio
import uuid

import asyncpg
import pytest

from maas_operator.platform.permissions import rules_for
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY, TENANT
from tests.support import key_service as ks
from tests.support.issuer import Issuer


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture(scope="module")
def world(cluster, issuer):
    described = {
        "openshift.io/display-name": "Small",
        "openshift.io/description": "A small model",
        "opendatahub.io/genai-use-case": "chat",
        "opendatahub.io/context-window": "4096",
        "opendatahub.io/model-capabilities": '["tools"]',
    }
    metering = {"organizationId": "org-1", "costCenter": "cc-1", "labels": {"tier": "gold"}}
    both = ["llm/small", "llm/large"]
    everyone = ["system:authenticated"]
    ks.install(
        cluster,
        [
            TENANT.new(
                Key(ks.TENANT_NAMESPACE, "default-tenant"), spec={"externalOIDC": issuer.settings}
            ),
            *ks.model("llm/small", described),
            *ks.model("llm/large", {"opendatahub.io/model-capabilities": "not JSON"}),
            ks.grant("small", ["llm/small"], groups=everyone),
            ks.grant("large", ["llm/large"], groups=["gold"]),
            ks.subscription("free", both, groups=everyone),
            ks.subscription(
                "gold",
                both,
                groups=["gold"],
                priority=10,
                tokenMetadata=metering,
                annotations={"openshift.io/display-name": "Gold"},
            ),
            ks.subscription("failed", both, groups=["gold"], priority=99, phase="Failed"),
            ks.subscription("new", both, groups=["gold"], priority=98, phase=None),
        ],
    )
    return cluster


@pytest.fixture(scope="module")
def keys_url(postgres):
    return postgres.create_database(f"keys_{uuid.uuid4().hex}")


@pytest.fixture(scope="module")
def service(tmp_path_factory, world, issuer, keys_url):
    env = {"SSL_CERT_FILE": str(issuer.ca_file)}
    with ks.KeyService(tmp_path_factory.mktemp("api"), world, keys_url, env=env) as running:
        yield running


@pytest.fixture(scope="module")
def sql(keys_url):
    """Runs a statement in the service's database, as an administrator would by hand."""

    async def run(statement, arguments):
        connection = await asyncpg.connect(keys_url)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    return lambda statement, *arguments: asyncio.run(run(statement, arguments))


@pytest.fixture
def user(issuer):
    """Makes a user whom no other test knows, and gives its name and token."""

    def make(*groups):
        name = f"user-{uuid.uuid4().hex[:8]}"
        return name, issuer.token(name, groups)

    return make


@pytest.fixture(scope="module")
def admin(world):
    token = world.token_for("staff", "admin")
    ks.grant_role(world, "staff", "admin", rules_for([AUTH_POLICY], "create"))
    return token


@pytest.fixture
def call(service):
    def send(method, path, credential, body=None, **headers):
        more = {name.replace("_", "-"): value for name, value in headers.items()}
        return service.http.request(method, path, json=body, headers=ks.bearer(credential) | more)

    return send
