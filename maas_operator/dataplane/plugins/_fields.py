"""Checks on the body's fields that several plugins share."""

from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.refused import Refused

MAX_HEADER_VALUE = 1024


def fits_header(text: str) -> bool:
    return len(text) <= MAX_HEADER_VALUE and text.isprintable()


def model_name(exchange: Exchange) -> str:
    """The body's `model`, or "". Other applications' bodies may mean anything by that word."""
    try:
        name = exchange.body.get("model")
        if type(name) is str and fits_header(name):
            return name
        if name is not None:
            limit = f"at most {MAX_HEADER_VALUE} printable characters"
            raise Refused(400, "invalid_model", f"`model` must be a string of {limit}.")
    except Refused:
        if exchange.api or exchange.model:
            raise
    return ""
