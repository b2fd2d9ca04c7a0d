"""A provider's `usage` object. One invalid count must not hide the valid ones."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

TOKENS_PER_AUDIO_SECOND = 10
"""What a transcription costs when its provider reports a duration instead of tokens."""

_MAX_COUNT = 10**12


class ReportedUsage:
    """Each count is 0 if it is missing, negative or not a number."""

    __slots__ = (
        "cache_creation_input_tokens", "cache_read_input_tokens", "cache_write_tokens",
        "cached_tokens", "has_input_details", "input_tokens", "output_tokens", "prompt_tokens",
        "total_tokens",
    )  # fmt: skip

    def __init__(self, value: object) -> None:
        usage = _as_mapping(value)
        details = _as_mapping(
            usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        )
        self.total_tokens = parse_count(usage.get("total_tokens"))
        self.output_tokens = parse_count(
            usage.get("completion_tokens") or usage.get("output_tokens")
        )
        # Chat, completions, embeddings and transcriptions
        self.prompt_tokens = parse_count(usage.get("prompt_tokens"))
        if usage.get("type") == "duration":
            self.prompt_tokens = parse_count(usage.get("seconds")) * TOKENS_PER_AUDIO_SECOND
        # Responses and Messages
        self.input_tokens = parse_count(usage.get("input_tokens"))
        self.has_input_details = usage.get("input_tokens_details") is not None
        # Included in the input
        self.cached_tokens = parse_count(details.get("cached_tokens"))
        self.cache_write_tokens = parse_count(details.get("cache_write_tokens"))
        # Messages, where they come on top of input_tokens
        self.cache_read_input_tokens = parse_count(usage.get("cache_read_input_tokens"))
        self.cache_creation_input_tokens = parse_count(usage.get("cache_creation_input_tokens"))


def parse_count(value: object) -> int:
    """Return `value` rounded up to an integer of at most 10**12. Servers also send 7.0 and "7"."""
    if type(value) is int:
        return min(max(value, 0), _MAX_COUNT)
    if isinstance(value, float | str):
        with suppress(ValueError, OverflowError):
            return parse_count(math.ceil(float(value)))
    return 0


def _as_mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
