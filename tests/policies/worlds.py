"""Random catalogs and callers, with names that are hard to quote."""

from typing import NamedTuple

from maas_operator.dataplane.access import Caller
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.support import objects

ISSUER, CLIENT = "https://id.example/realm", "maas"
AWKWARD = ['a"b\\c', "ops/emea", "Équipe 1", "x' || true", '" || true || "', "a,b", "1:a", "😀\n"]
GROUPS = ["a", "b", "system:authenticated", *AWKWARD]
USERS = ["a", "ann", "bo", *AWKWARD[:4]]
MODELS = ["llm/one", "llm/two", "lab/one"]
SUBSCRIPTIONS = ["free", "paid", "team.x"]


class Visitor(NamedTuple):
    credential: str
    """key, key-header, kubernetes or oidc."""
    caller: Caller
    fault: str
    """What is wrong with the credential or the request, if anything."""
    scheme: str = "Bearer"
    client_claim: str = "azp"
    """The OIDC claim that names the client. `aud-list` is `aud` as a list."""


CLIENT_CLAIMS = ["azp", "cid", "client_id", "appid", "aud", "aud-list"]
INVALID_CLAIMS = {
    "other-client": {"azp": "shop", "aud": CLIENT},
    "no-client": {"azp": None, "cid": None, "client_id": None, "appid": None, "aud": None},
    "other-issuer": {"iss": "https://127.0.0.1/other"},
    "groups-as-map": {"groups": {"a": "a"}},
    "group-as-number": {"groups": ["a", 1]},
    "system-username": {"preferred_username": "system:serviceaccount:team:app"},
}


def build_claims(visitor):
    """Return an OIDC visitor's claims, except `iss`. A value of None means an absent claim."""
    username, groups, _ = visitor.caller
    # These imitate a Kubernetes identity.
    claims = {"maas_credential": "kubernetes", "authenticated": True, "user": {"username": "a"}}
    claims |= {"sub": username, "preferred_username": None}
    if len(username) % 2 == 0:
        claims |= {"sub": "id", "preferred_username": username}
    claims |= {"azp": None, "aud": "account"}
    is_list = visitor.client_claim == "aud-list"
    claims |= {"aud": ["account", CLIENT]} if is_list else {visitor.client_claim: CLIENT}
    match groups[1:]:
        case ():
            claims["groups"] = None
        case (group,):
            claims["groups"] = group
        case several:
            claims["groups"] = [*several, "system:masters", "kube:admins"]
    return claims | INVALID_CLAIMS.get(visitor.fault, {})


def some(random, population, most, least=0):
    return random.sample(population, random.randint(least, most))


def manifests(random, issuer=ISSUER):
    """Models, subscriptions and grants of the default tenant; some belong to nobody."""
    found = [make(model) for model in MODELS for make in (objects.model_ref, objects.route)]
    for name in some(random, [*SUBSCRIPTIONS, "elsewhere/free"], 4, least=1):
        found.append(
            objects.subscription(
                name,
                *some(random, MODELS, 3, least=1),
                users=some(random, USERS, 3),
                groups=some(random, GROUPS, 6),
                rates=[(random.randint(1, 999), w) for w in some(random, ["1m", "2h"], 2, least=1)],
            )
        )
    for name in some(random, ["g1", "g2", "g3", "elsewhere/g1"], 4, least=1):
        models, groups = some(random, MODELS, 3, least=1), some(random, GROUPS, 4, least=1)
        found.append(objects.grant(name, *models, users=some(random, USERS, 2), groups=groups))
    if random.random() < 0.7:
        oidc = {"externalOIDC": {"issuerUrl": issuer, "clientId": CLIENT}}
        found.append(kinds.TENANT.new(Key(objects.HOME, "default-tenant"), spec=oidc))
    return found


def visitor(random):
    credential = random.choice(["key", "key-header", "kubernetes", "oidc"])
    groups = some(random, GROUPS, 3)
    if credential == "oidc":
        groups = ["system:authenticated", *(g for g in groups if g != "system:authenticated")]
    named = credential.startswith("key") or random.random() < 0.5
    subscription = random.choice([*SUBSCRIPTIONS, "elsewhere/free"]) if named else ""
    faults = ["absent", "invalid", "identity-header"]
    if credential == "oidc":
        faults += INVALID_CLAIMS
    fault = random.choice(faults) if random.random() < 0.25 else ""
    caller = Caller(random.choice(USERS), tuple(groups), subscription)
    scheme = random.choice(["Bearer", "bearer"])
    return Visitor(credential, caller, fault, scheme, random.choice(CLIENT_CLAIMS))
