"""The two plugins: `authenticate` before the body is accepted, `quota` once the model is known."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field

from maas_operator.dataplane.access import NOT_GRANTED, Caller, Refusal, decide
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.enforcement import budgets, calls
from maas_operator.dataplane.enforcement.budgets import Budget, Verdict
from maas_operator.dataplane.extproc.enforcement import metrics
from maas_operator.dataplane.extproc.enforcement.ledger import Hold, Ledger
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Pending, Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.identity.authenticator import Authenticator

FORGED_IDENTITY = Refusal(
    NOT_GRANTED.reason, "Access denied. Remove the X-MaaS-Username and X-MaaS-Group headers."
)
NO_MODEL = Refusal(
    NOT_GRANTED.reason,
    "Access denied: neither the path nor the body's `model` names a published model. "
    "GET /v1/models lists yours.",
)
NO_LEDGER = Refusal("unavailable", "Your token budget cannot be checked right now. Try again.", 503)
RATE_LIMITED = "rate_limit_exceeded"

_STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class Authenticate(Plugin):
    """Leaves the caller in `exchange.state[Caller]`."""

    def __init__(self, catalog: Catalog, authenticator: Authenticator) -> None:
        self._catalog = catalog
        self._authenticator = authenticator

    def on_headers(self, exchange: Exchange) -> Pending:
        oidc = home_tenant(self._catalog).oidc
        caller = self._authenticator.known(exchange.headers.values, oidc)
        if caller is None:
            return self._ask(exchange)
        self._accept(exchange, caller)
        return None

    async def _ask(self, exchange: Exchange) -> None:
        oidc = home_tenant(self._catalog).oidc
        self._accept(exchange, await self._authenticator.identify(exchange.headers.values, oidc))

    def _accept(self, exchange: Exchange, caller: Caller | Refusal) -> None:
        headers = exchange.headers.values
        if isinstance(caller, Refusal):
            raise _refused(exchange, caller)
        if "x-maas-username" in headers or "x-maas-group" in headers:
            raise _refused(exchange, FORGED_IDENTITY)
        calls.refuse_upgrade(exchange)
        exchange.state[Caller] = caller


@dataclass(slots=True)
class _Tab:
    """A call that has not been charged yet."""

    budget: Budget
    hold: Hold
    reserved: int
    headers: dict[str, str] = field(default_factory=dict)
    forwarded: bool = False


class Quota(Plugin):
    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger

    def on_request(self, exchange: Exchange) -> Pending:
        catalog, caller = self._catalog, exchange.state[Caller]
        if exchange.model is None:
            raise _refused(exchange, NO_MODEL)
        admission = decide(catalog, home_tenant(catalog), caller, exchange.model.key)
        if isinstance(admission, Refusal):
            raise _refused(exchange, admission)
        calls.refuse_background(exchange)
        if calls.is_model_list(exchange):
            return None
        budget = budgets.budget_of(catalog, admission.subscription.key, exchange.model.key)
        tokens = calls.reservation(exchange)
        hold = self._ledger.hold(budget.account(caller.username), budget.windows, tokens)
        return self._admit(exchange, _Tab(budget, hold, tokens), self._ledger.reserve(hold))

    async def _admit(self, exchange: Exchange, tab: _Tab, asked: Awaitable[Verdict | None]) -> None:
        budget, verdict = tab.budget, await asked
        if verdict is None:
            raise _refused(exchange, NO_LEDGER, budget)
        balance = verdict.tightest
        headers = budgets.limit_headers(balance)
        if not verdict.admitted:
            headers["retry-after"] = str(budgets.retry_after(balance))
            refusal = Refusal(RATE_LIMITED, budgets.why_refused(budget, balance), 429)
            raise _refused(exchange, refusal, budget, headers)
        tab.headers, tab.forwarded = headers, not exchange.closed
        exchange.state[self] = tab

    def on_response(self, exchange: Exchange) -> None:
        if tab := exchange.state.get(self):
            for name, value in tab.headers.items():
                exchange.response.headers.set(name, value)

    def on_response_end(self, exchange: Exchange) -> Pending:
        """The last bytes wait for the charge, so the client's next call sees it on any replica."""
        return self._settle(exchange)

    def on_close(self, exchange: Exchange) -> Pending:
        return self._settle(exchange)

    def _settle(self, exchange: Exchange) -> Pending:
        tab: _Tab | None = exchange.state.pop(self, None)
        if tab is None:
            return None
        usage = calls.charge(exchange, tab.reserved > 0) if tab.forwarded else calls.NOTHING
        metrics.count_tokens(exchange.api, tab.budget, usage)
        return self._ledger.settle(tab.hold, usage.total)


def _refused(
    exchange: Exchange,
    refusal: Refusal,
    budget: Budget | None = None,
    headers: Mapping[str, str] | None = None,
) -> Refused:
    """Counts the refusal. Only names from the cluster become labels, never a client's text."""
    code = "unauthenticated" if refusal.status == 401 else refusal.reason
    model = str(exchange.model.key) if exchange.model else ""
    metrics.REFUSALS.counts[model, budget.subscription if budget else "", code] += 1
    if headers is None:
        headers = {"x-ext-auth-reason": refusal.reason, **_STATUS_HEADERS.get(refusal.status, {})}
    return Refused(refusal.status, code, refusal.message, headers)
