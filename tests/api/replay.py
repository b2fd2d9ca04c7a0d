"""The policy tests' random worlds and visitors, with real credentials and real services."""

import asyncio
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

import asyncpg
import httpx

from maas_operator.dataplane import keys
from maas_operator.dataplane.access import Refusal
from maas_operator.dataplane.policies.model import wanted_policy
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import certificates
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import KUADRANT_AUTH, SUBSCRIPTION, kind_of
from maas_operator.sandbox import envoy, simulators
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.enforcement.site import enforcing_sidecar
from tests.policies import worlds
from tests.policies.test_agreement import Gateway, check_admitted
from tests.support import clusters, rbac, sidecars
from tests.support import key_service as ks
from tests.support.issuer import CLIENT_ID, Issuer
from tests.support.simulators import backends

EVERYONE = "system:authenticated"


@dataclass
class Stage:
    cluster: Any
    postgres: Postgres
    service: ks.KeyService
    sidecar: Any
    through_sidecar: httpx.Client
    issuer: Issuer
    cluster_issuer: Issuer
    """The API server trusts it, so that a Kubernetes token can have any name and groups."""

    @contextmanager
    def world(self, seed):
        """Gives its models, each with the visitors that the policy test sends there."""
        random = Random(seed)
        manifests = worlds.manifests(random, self.issuer.url)
        catalog = simulate(manifests, Settings()).catalog
        ks.install(
            self.cluster,
            [ks.reconciled(one) if kind_of(one) is SUBSCRIPTION else one for one in manifests],
        )
        # A process that has just started is sure to have read all of this world.
        for child in [one.spawn() for one in (self.service, self.sidecar)]:
            child.wait_ready()
        models = map(Key.parse, worlds.MODELS)
        yield [
            (Gateway(catalog, model), [worlds.visitor(random) for _ in range(30)])
            for model in models
            if wanted_policy(catalog, KUADRANT_AUTH, model)
        ]
        for manifest in manifests:
            self.cluster.delete(kind_of(manifest), Key.of(manifest))

    def rules(self, gateway):
        """A model's AuthPolicy, with nothing changed but the key service's address."""
        rules = wanted_policy(gateway.catalog, KUADRANT_AUTH, gateway.model)["spec"]["rules"]
        usual = gateway.tenant.key_service_url(gateway.catalog.settings)

        def local(rule):
            url = self.service.url + rule["http"]["url"].removeprefix(usual)
            return rule | {"http": rule["http"] | {"url": url}}

        return rules | {"metadata": {name: local(rule) for name, rule in rules["metadata"].items()}}

    def replay(self, gateway, visitor, check):
        """Asserts that the policy, the sidecar and the decision agree; returns the outcome."""
        groups = visitor.caller.groups
        if visitor.credential == "kubernetes" and EVERYONE not in groups:
            visitor = visitor._replace(caller=visitor.caller._replace(groups=(*groups, EVERYONE)))
        key_id, path = str(uuid.uuid4()), f"/{gateway.model}/v1/models"
        headers = self._headers(visitor, key_id)
        expected = gateway.expected(visitor)
        answer = check({"method": "GET", "url_path": path, "headers": headers})
        builtin = self.through_sidecar.get(path, headers=headers)
        if isinstance(expected, Refusal):
            assert (answer.status, builtin.status_code) == (expected.status, expected.status)
            reason = {"x-ext-auth-reason": expected.reason}
            if expected.status == 401:
                reason["www-authenticate"] = "Bearer"
                assert answer.headers == reason
            else:
                assert answer.headers == reason | {"content-type": "text/plain"}
                assert answer.body == expected.message
            assert {name: builtin.headers[name] for name in reason} == reason
            return expected.reason
        assert builtin.status_code == 200
        check_admitted(gateway, visitor, answer, expected)
        is_key, name = visitor.credential.startswith("key"), expected.subscription.metadata.name
        identity = dict(answer.identity)
        assert identity.pop("subscription_info")["name"] == name
        assert identity == {
            "userid": visitor.caller.username,
            "groups": list(visitor.caller.groups),
            "groups_str": ",".join(visitor.caller.groups),
            "keyId": key_id if is_key else "",
            "keyName": "replayed" if is_key else "",
            "selected_subscription": name,
            "selected_subscription_key": expected.budget_key,
            "subscription_error": "",
            "subscription_error_message": "",
        }
        return visitor.credential

    def _headers(self, visitor, key_id):
        is_key = visitor.credential.startswith("key")
        secret = asyncio.run(self._key(visitor, key_id)) if is_key else self._token(visitor)
        headers = {"authorization": f"{visitor.scheme} {secret}"}
        if visitor.credential == "key-header":
            headers = {"x-api-key": secret}
        if visitor.fault == "absent":
            headers = {}
        if visitor.fault == "identity-header":
            headers["x-maas-group"] = '["a"]'
        # A key's holder may ask for any subscription; only the key's own counts.
        if asked := "paid" if is_key else visitor.caller.subscription:
            headers["x-maas-subscription"] = asked
        return headers

    async def _key(self, visitor, key_id):
        """Written by hand, as the service would refuse to mint many of these."""
        key = keys.generate()
        connection = await asyncpg.connect(self.postgres.url)
        await connection.execute(
            "INSERT INTO api_keys (id, key_hash, status, username, user_groups, subscription, name)"
            " VALUES ($1, $2, $3, $4, $5, $6, 'replayed')",
            *(key_id, keys.digest(key), "revoked" if visitor.fault == "invalid" else "active"),
            *visitor.caller,
        )
        await connection.close()
        return key

    def _token(self, visitor):
        username, groups, _ = visitor.caller
        expiry = {"exp": 1} if visitor.fault == "invalid" else {}
        if visitor.credential == "kubernetes":
            return self.cluster_issuer.token(username, groups, aud=CLIENT_ID, **expiry)
        return self.issuer.token(username, **worlds.build_claims(visitor) | expiry)


@contextmanager
def stage(directory):
    with ExitStack() as stack:
        authority = certificates.make_authority("replay")
        issuer, cluster_issuer = (
            stack.enter_context(Issuer(directory / name, authority)) for name in ("oidc", "users")
        )
        cluster = clusters.control_plane(directory / "cluster")
        cluster.apiserver.command += [
            f"--oidc-issuer-url={cluster_issuer.url}",
            f"--oidc-ca-file={issuer.ca_file}",
            f"--oidc-client-id={CLIENT_ID}",
            "--oidc-username-claim=preferred_username",
            "--oidc-username-prefix=-",
            "--oidc-groups-claim=groups",
        ]
        stack.enter_context(cluster)
        postgres = stack.enter_context(Postgres(directory))
        trust = {"SSL_CERT_FILE": str(issuer.ca_file)}
        service = ks.KeyService(directory, cluster, postgres.url, env=trust, authority=authority)
        valkey = stack.enter_context(Valkey(directory))
        sidecar = enforcing_sidecar(
            "sidecar", directory, rbac.create_sidecar_kubeconfig(cluster), service, valkey
        )
        sidecar.env |= trust
        for child in (service, sidecar):
            stack.push(child)
        port, backend = free_port(), stack.enter_context(backends(directory))[simulators.MODEL]
        listener = envoy.listener("all", port, sidecars.routing("/"), [sidecars.ext_proc("checks")])
        upstreams = [envoy.upstream("backend", [backend.port])]
        upstreams.append(sidecars.processor_cluster("checks", sidecar))
        stack.enter_context(envoy.Envoy(directory, envoy.static_bootstrap([listener], upstreams)))
        client = httpx.Client(base_url=f"http://{LOOPBACK}:{port}", timeout=60, trust_env=False)
        stack.enter_context(client)
        yield Stage(cluster, postgres, service, sidecar, client, issuer, cluster_issuer)
