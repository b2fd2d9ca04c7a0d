"""Access for one named user, to models that a scenario publishes."""

from tests.gateway.steps import wait_for_status
from tests.sandbox.deployment import Caller
from tests.support import objects


def get_username(account):
    return f"system:serviceaccount:default:{account}"


def build_access(account, *models):
    """Return a subscription and a grant, both named `account`, for that ServiceAccount only."""
    owner = {"users": [get_username(account)], "groups": []}
    return [
        objects.subscription(account, *models, rates=[(10**6, "1h")], **owner),
        objects.grant(account, *models, **owner),
    ]


def mint_bound_key(platform, account):
    """Return a `Caller` whose key is bound to the subscription from `build_access`."""
    owner = Caller(platform.url, platform.cluster.token_for("default", account))
    body = {"name": "test", "subscription": account}
    response = wait_for_status(lambda: owner.request("POST", "/v1/api-keys", body), 201)
    return Caller(platform.url, response.json()["key"])
