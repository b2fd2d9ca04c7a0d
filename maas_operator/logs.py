"""One JSON object a line on standard error, from our code and our libraries alike."""

import logging
import sys
import time
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

_encode = msgspec.json.Encoder(enc_hook=str).encode


def _stamp(_logger: Any, _method: str, event: EventDict) -> EventDict:
    event["ts"] = time.time()
    event["msg"] = event.pop("event")
    return event


def configure(level: int = logging.INFO) -> None:
    # Tracebacks are plain text: local variables could hold keys and prompts.
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
        _stamp,
    ]
    structlog.configure(
        processors=[*shared, lambda _logger, _method, event: _encode(event)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared],
            processor=lambda _logger, _method, event: _encode(event).decode(),
        )
    )
    # Below a warning, libraries log whole requests and objects, Secrets among them.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
