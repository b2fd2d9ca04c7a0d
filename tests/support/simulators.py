"""The simulated backends in a thread of their own, and handles to ask them what they served."""

import asyncio
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import urllib3

from maas_operator.kube.certificates import make_authority
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.simulators import Simulators


class Backend(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://{LOOPBACK}:{self.port}"

    def ask(self, method, path):
        return urllib3.request(method, f"{self.url}/simulator{path}", timeout=60).json()

    def tally(self):
        return self.ask("GET", "/tally")

    def requests(self):
        return self.ask("GET", "/requests")

    def reset(self):
        self.ask("DELETE", "")

    def gate(self):
        return Gate(self, uuid.uuid4().hex)


class Gate(NamedTuple):
    """Calls that name it in `x-simulate-gate` stall until it opens."""

    backend: Backend
    name: str

    def open(self):
        self.backend.ask("POST", f"/gates/{self.name}")


@contextmanager
def in_thread(serving):
    """Enters an async context manager on another thread's loop, so that blocking clients work."""
    entered, leave = Future(), Future()

    async def hold():
        try:
            async with serving as value:
                entered.set_result(value)
                await asyncio.wrap_future(leave)
        except Exception as error:
            entered.set_exception(error)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, hold())
        try:
            yield entered.result()
        finally:
            leave.set_result(None)


@contextmanager
def backends(directory):
    """By the names in `maas_operator.sandbox.simulators`."""
    simulators = Simulators(directory, make_authority("simulators"))
    with in_thread(simulators.serving()):
        yield {name: Backend(port) for name, port in simulators.ports.items()}
