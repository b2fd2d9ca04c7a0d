"""SIGINT and SIGTERM as an event of the running loop."""

import asyncio
import signal
from weakref import WeakKeyDictionary

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_requests: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Event] = WeakKeyDictionary()


def requested() -> asyncio.Event:
    """Set when the process is asked to stop."""
    event = _requests.setdefault(asyncio.get_running_loop(), asyncio.Event())
    reclaim_signals()
    return event


def reclaim_signals() -> None:
    """Takes the signals back from Kopf, which claims them each time it starts."""
    loop = asyncio.get_running_loop()
    for number in _SIGNALS:
        if loop in _requests:
            loop.add_signal_handler(number, _requests[loop].set)
        else:
            loop.remove_signal_handler(number)
