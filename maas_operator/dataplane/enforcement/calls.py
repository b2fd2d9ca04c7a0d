"""What one call reserves on entry, and what it is charged in the end."""

from maas_operator.dataplane.dialects import estimates
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.reported_usage import parse_count
from maas_operator.dataplane.dialects.usage import Usage
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.refused import Refused

DEFAULT_OUTPUT_TOKENS = 256
"""Reserved for a call that sets no limit of its own."""
MAX_RESERVATION = 10**9
"""The largest budget. More would block nothing more, and sums must stay exact in Lua."""

NOTHING = Usage()

OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_STORED_RESULTS = ("/v1/responses/", "/v1/chat/completions/", "/v1/batches")
"""Reading one repeats the usage of the call that created it."""
_TOKENIZERS = (
    "/tokenize",
    "/detokenize",
    "/v1/messages/count_tokens",
    "/v1/responses/input_tokens",
)


def is_model_list(exchange: Exchange) -> bool:
    """Clients list a model before they call it, also when their budget is spent."""
    return exchange.endpoint == "/v1/models" and exchange.headers.values.get(":method") == "GET"


def refuse_upgrade(exchange: Exchange) -> None:
    """Ask at the headers, as the body of such a request never ends."""
    if "upgrade" in exchange.headers.values:
        message = "Tokens on an upgraded connection cannot be counted. Use plain HTTP requests."
        raise Refused(400, "uncountable", message)


def refuse_background(exchange: Exchange) -> None:
    if exchange.api is Api.RESPONSES and exchange.body.get("background"):
        message = "Tokens spent in the background cannot be counted. Leave out `background`."
        raise Refused(400, "uncountable", message, param="background")


def runs_model(exchange: Exchange) -> bool:
    return bool(exchange.body.data) and exchange.endpoint not in _TOKENIZERS


def reservation(exchange: Exchange) -> int:
    """The prompt's estimate and all the output that the call allows. Zero if it runs no model."""
    body = exchange.body
    if not runs_model(exchange):
        return 0
    tokens = estimates.prompt_tokens(body.data, body.file_size)
    if exchange.api is not Api.EMBEDDINGS:
        limit = max(parse_count(body.get(name)) for name in OUTPUT_LIMITS) or DEFAULT_OUTPUT_TOKENS
        tokens += limit * (parse_count(body.get("n")) or 1)
    return min(tokens, MAX_RESERVATION)


def charge(exchange: Exchange, has_run_model: bool) -> Usage:
    """What a forwarded call has cost, however it ended."""
    if exchange.reply:
        usage = exchange.reply.usage
    elif exchange.refusal:
        return NOTHING
    else:  # The client left before any answer, but the model had its prompt.
        usage = Usage(exchange.prompt_tokens, estimated=True)
    if not has_run_model and (usage.estimated or exchange.endpoint.startswith(_STORED_RESULTS)):
        return NOTHING
    return usage
