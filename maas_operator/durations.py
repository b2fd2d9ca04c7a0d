"""Durations as Go writes them, and in days."""

import re

_UNIT_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
}
DAY = 86400

_NUMBER = r"(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_UNIT_SECONDS)})")
_DURATION = re.compile(rf"([+-]?)(?:({_NUMBER})d|((?:{_TERM.pattern})+)|0)|")


def parse_duration(text: str) -> float:
    """Seconds; 0 for the empty text."""
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError("not a duration; write seconds, or a text such as 30d, 1h or 2h30m")
    sign, days, terms = match.group(1, 2, 3)
    seconds = float(days or 0) * DAY
    for number, unit in _TERM.findall(terms or ""):
        seconds += float(number) * _UNIT_SECONDS[unit]
    return -seconds if sign == "-" else seconds


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:.0f}h{minutes:.0f}m{seconds:g}s"
