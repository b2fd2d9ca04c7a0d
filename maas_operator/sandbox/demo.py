"""A tour of a running sandbox. Every line that it prints comes from a real call."""

import json
import shlex
from collections.abc import Iterable, Sequence

import urllib3
from rich.console import Console
from rich.table import Table

from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import KUADRANT_AUTH, KUADRANT_LIMIT, MODEL_REF
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.sandbox import MODEL_NAMESPACE, Sandbox

_FREE_MODEL, _PREMIUM_MODEL = "small", "large"
_MOST_CALLS = 100


def show(sandbox: Sandbox, console: Console) -> None:
    _show_objects(sandbox, console)
    _show_calls(sandbox, console)
    _show_next_steps(sandbox, console)


def _show_objects(sandbox: Sandbox, console: Console) -> None:
    cluster = sandbox.cluster
    _heading(console, "Models")
    models = (
        (Key.of(ref), ref["status"]["phase"], ref["status"]["endpoint"])
        for ref in cluster.items(MODEL_REF)
    )
    console.print(_table(("Model", "Phase", "Endpoint"), models))
    _heading(console, "Generated policies")
    policies = [
        *((KUADRANT_AUTH, p, _grants(p)) for p in cluster.items(KUADRANT_AUTH, MODEL_NAMESPACE)),
        *((KUADRANT_LIMIT, p, _limits(p)) for p in cluster.items(KUADRANT_LIMIT, MODEL_NAMESPACE)),
    ]
    rows = ((kind, Key.of(policy).name, summary) for kind, policy, summary in policies)
    console.print(_table(("Kind", "Name", "Holds"), rows))
    console.print("  Kuadrant is simulated here. The sidecar enforces the same rules by itself.")


def _show_calls(sandbox: Sandbox, console: Console) -> None:
    _heading(console, "A caller on the free tier")

    def step(what: str, reply: urllib3.BaseHTTPResponse, status: int, result: str = "") -> None:
        if reply.status != status:
            raise SandboxError(f"The demo expected {status}, not {reply.status}: {reply.data!r}")
        answer = reply.json()
        said = answer["error"]["message"] if "error" in answer else result.format(**answer)
        console.print(f"  {status}  {what}: {said}")

    minted = _mint(sandbox, "demo")
    step("mints a key", minted, 201, "{keyPrefix}, on subscription {subscription}")
    key = minted.json()["key"]
    said = '"{choices[0][message][content]}" ({usage[total_tokens]} tokens)'
    step(f"calls {_FREE_MODEL}", _chat(sandbox, key, _FREE_MODEL, "Hello!"), 200, said)
    step(f"calls {_PREMIUM_MODEL}", _chat(sandbox, key, _PREMIUM_MODEL, "Hello!"), 403)
    for _ in range(_MOST_CALLS):
        reply = _chat(sandbox, key, _FREE_MODEL, "Tell me more. " * 50)
        if reply.status != 200:
            break
        step("goes on", reply, 200, "{usage[total_tokens]} tokens")
    step("runs into the quota", reply, 429)


def _show_next_steps(sandbox: Sandbox, console: Console) -> None:
    # Another user's key, since the tour has spent its own budget.
    key = _mint(sandbox, "default").json()["key"]
    body = json.dumps(_chat_body(_FREE_MODEL, "Hello!"))
    _heading(console, "Try it, in another terminal")
    console.print(f"""
curl {sandbox.url}/v1/chat/completions -H 'Authorization: Bearer {key}' \
-H 'Content-Type: application/json' -d '{body}'

from openai import OpenAI
client = OpenAI(base_url="{sandbox.url}/v1", api_key="{key}")
messages = [{{"role": "user", "content": "Hello!"}}]
reply = client.chat.completions.create(model="{_FREE_MODEL}", messages=messages)
print(reply.choices[0].message.content)

source {shlex.quote(str(sandbox.workspace.env_file))}
kubectl get maasmodelrefs,maassubscriptions,maasauthpolicies -A
kubectl -n models-as-a-service edit maassubscription free
kubectl -n {MODEL_NAMESPACE} get tokenratelimitpolicy maas-trlp-{_FREE_MODEL} -o yaml
""")


def _mint(sandbox: Sandbox, account: str) -> urllib3.BaseHTTPResponse:
    token = sandbox.cluster.token_for("default", account)
    return _post(f"{sandbox.url}/v1/api-keys", token, {"name": "demo"})


def _chat(sandbox: Sandbox, key: str, model: str, prompt: str) -> urllib3.BaseHTTPResponse:
    return _post(f"{sandbox.url}/v1/chat/completions", key, _chat_body(model, prompt))


def _chat_body(model: str, prompt: str) -> Object:
    return {"model": model, "messages": [{"role": "user", "content": prompt}]}


def _post(url: str, credential: str, body: Object) -> urllib3.BaseHTTPResponse:
    headers = {"Authorization": f"Bearer {credential}"}
    return urllib3.request("POST", url, json=body, headers=headers, retries=False, timeout=60)


def _grants(policy: Object) -> str:
    return f"the grants of {policy['metadata']['annotations']['maas.opendatahub.io/auth-policies']}"


def _limits(policy: Object) -> str:
    rates = (rate for limit in policy["spec"]["limits"].values() for rate in limit["rates"])
    # A limit of zero is the denial for callers without a subscription.
    return ", ".join(f"{rate['limit']:,}/{rate['window']}" for rate in rates if rate["limit"])


def _heading(console: Console, text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*map(str, row))
    return table
