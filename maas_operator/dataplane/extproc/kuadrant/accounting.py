"""Charges each authorized call exactly once: through Kuadrant's filter, or else directly.

Kuadrant's filter charges a response only if its body ends and holds a total. It charges a total
of 0 as 1, and it never releases the last chunk of a body without a total. So such a response
bypasses the filter, and its cost goes straight to Limitador, as does that of an aborted call.
"""

from dataclasses import dataclass

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.dialects.replies import is_event_stream, open_reply
from maas_operator.dataplane.enforcement import calls
from maas_operator.dataplane.extproc.kuadrant.body_filters import TotalInserter, Utf8Aligner
from maas_operator.dataplane.extproc.kuadrant.limitador import LimitadorClient
from maas_operator.dataplane.models import published
from maas_operator.dataplane.pipeline.exchange import Exchange, Response
from maas_operator.dataplane.pipeline.plugin import Pending, Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.policies.limits import LimitadorCounter, build_limitador_counter
from maas_operator.dataplane.policies.proof import Proof


@dataclass(slots=True)
class _PendingCharge:
    counter: LimitadorCounter
    runs_model: bool
    response: Response | None = None


class KuadrantAccounting(Plugin):
    """Without `limitador`, only what Kuadrant's filter can count is charged."""

    def __init__(self, catalog: Catalog, limitador: LimitadorClient | None) -> None:
        self._catalog = catalog
        self._limitador = limitador

    def on_request(self, exchange: Exchange) -> Pending:
        proof: Proof | None = exchange.state.get(Proof)
        model = proof and published(self._catalog, proof.model)
        if not (proof and model) or calls.is_model_list(exchange):
            return None
        counter = build_limitador_counter(proof.subscription, model, proof.username)
        charge = _PendingCharge(counter, calls.runs_model(exchange))
        if limitador := self._limitador:
            if not limitador.is_available:
                raise _build_rejection("Limitador is unavailable")
            limitador.probed_counter = counter
            if counter.limit_identifier not in limitador.loaded_limits:
                return self._admit_if_loaded(exchange, charge, limitador)
        exchange.state[self] = charge
        return None

    async def _admit_if_loaded(
        self, exchange: Exchange, charge: _PendingCharge, limitador: LimitadorClient
    ) -> None:
        if not await limitador.has_limit(charge.counter):
            raise _build_rejection("Limitador has not loaded its limit yet")
        if not exchange.closed:
            exchange.state[self] = charge

    def on_response(self, exchange: Exchange) -> None:
        charge: _PendingCharge | None = exchange.state.get(self)
        if charge is None:
            return
        response = charge.response = exchange.response
        content_type = response.headers.values.get("content-type", "")
        if exchange.reply is None:
            exchange.reply = open_reply(
                None, None, response.status, content_type, prompt_tokens=0, for_kuadrant=True
            )
            response.filters.append(exchange.reply)
        if is_event_stream(response.status, content_type):
            response.headers.remove("content-length")
            response.filters.append(Utf8Aligner())
        else:
            response.hold = True
            response.filters.append(TotalInserter(exchange, exchange.reply, charge.runs_model))

    def on_response_end(self, exchange: Exchange) -> Pending:
        """Delay a bypassing response until it is charged, so that the next call sees that."""
        return self._report_charge(exchange) if exchange.response.bypasses_filters else None

    def on_close(self, exchange: Exchange) -> Pending:
        return self._report_charge(exchange)

    def _report_charge(self, exchange: Exchange) -> Pending:
        charge: _PendingCharge | None = exchange.state.pop(self, None)
        if charge is None or (charge.response and charge.response.is_body_complete):
            return None
        token_count = calls.charge(exchange, charge.runs_model).total
        if not (token_count and self._limitador):
            return None
        return self._limitador.report_tokens(charge.counter, token_count)


def _build_rejection(cause: str) -> Refused:
    """Kuadrant's filter would let the call pass uncounted."""
    message = f"Your token budget cannot be checked, because {cause}. Try again."
    return Refused(
        503, "unavailable", message, {"retry-after": "1", "x-ext-auth-reason": "unavailable"}
    )
