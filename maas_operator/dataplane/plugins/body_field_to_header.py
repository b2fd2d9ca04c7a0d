"""Copies a top-level field of the body into a header, for routes to match on."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.metrics import FIELD_EMPTY, FIELD_NOT_FOUND
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins import Host
from maas_operator.dataplane.plugins._fields import MAX_HEADER_VALUE, fits_header, model_name


class BodyFieldToHeader(Plugin):
    def __init__(self, field: str, header: str) -> None:
        self._label = (field,)
        self._field = field.casefold()
        self._header = header.lower()

    def on_headers(self, exchange: Exchange) -> None:
        exchange.headers.remove(self._header)
        if self._header == MODEL_HEADER:
            exchange.chooses_route = True

    def on_request(self, exchange: Exchange) -> None:
        text = model_name(exchange) if self._field == "model" else self._text(exchange)
        if text:
            exchange.headers.set(self._header, text)
        else:
            empty = exchange.body.is_empty(self._field)
            (FIELD_EMPTY if empty else FIELD_NOT_FOUND).counts[self._label] += 1

    def _text(self, exchange: Exchange) -> str:
        value = exchange.body.get(self._field)
        if value is None:
            return ""
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        if not fits_header(text):
            limit = f"at most {MAX_HEADER_VALUE} printable characters"
            raise Refused(400, "invalid_field", f"`{self._field}` must be {limit}.")
        return text


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    field, header = parameters.get("fieldName"), parameters.get("headerName")
    if not field or not isinstance(field, str):
        raise ValueError("set parameters.fieldName to the name of a field.")
    if not isinstance(header, str) or not re.fullmatch(r"[\w-]+", header, re.ASCII):
        raise ValueError("set parameters.headerName to the name of a header.")
    return BodyFieldToHeader(field, header)
