"""Tokens and refusals, by model and subscription. Users are never a label."""

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.usage import Usage
from maas_operator.dataplane.enforcement.budgets import Budget
from maas_operator.dataplane.pipeline.metrics import Counter, Histogram

_CALL_LABELS = ("gen_ai_operation_name", "gen_ai_request_model", "subscription", "estimated")

TOKENS = Histogram(
    "gen_ai_client_token_usage",
    "Tokens charged for a call. The type cached_input is a part of input.",
    [*_CALL_LABELS, "gen_ai_token_type"],
    # Few buckets, as there are series for every pair of model and subscription.
    (64, 1024, 16384, 262144),
)
REFUSALS = Counter(
    "maas_refusals", "Calls that built-in enforcement refused.", ["model", "subscription", "reason"]
)

_OPERATIONS = {None: "other", Api.COMPLETIONS: "text_completion", Api.EMBEDDINGS: "embeddings"}


def count_tokens(api: Api | None, budget: Budget, usage: Usage) -> None:
    estimated = "true" if usage.estimated else "false"
    call = _OPERATIONS.get(api, "chat"), budget.model, budget.subscription, estimated
    for kind, tokens in (
        ("input", usage.input),
        ("output", usage.output),
        ("cached_input", usage.cached),
    ):
        if tokens:
            TOKENS.series[*call, kind].observe(tokens)
