"""Reads counters from Limitador's HTTP API, real or fake."""

from urllib.parse import quote

import httpx

from maas_operator.dataplane.policies.model import policy_key
from maas_operator.resources.kinds import KUADRANT_LIMIT


def fetch_spent_tokens(cluster, limitador_url, model, username):
    """Return the highest of the counters of `username` on `model`. Each window has its own."""
    policy = cluster.get(KUADRANT_LIMIT, policy_key(KUADRANT_LIMIT, model))
    route = quote(f"{model.namespace}/{policy['spec']['targetRef']['name']}", safe="")
    response = httpx.get(f"{limitador_url}/counters/{route}", trust_env=False)
    spent_tokens = (
        counter["limit"]["max_value"] - counter["remaining"]
        for counter in response.json()
        if username in counter["set_variables"].values()
    )
    return max(spent_tokens, default=0)
