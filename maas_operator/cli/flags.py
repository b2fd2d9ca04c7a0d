"""Flags as the Go programs take them, so that their Deployments' arguments keep working."""

from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import typer
from typer.core import TyperOption

from maas_operator.cli.help import Command
from maas_operator.durations import parse_duration

_BOOLEANS = dict.fromkeys(["1", "t", "true"], True) | dict.fromkeys(["0", "f", "false"], False)


class Address(NamedTuple):
    host: str | None
    """None for every interface."""
    port: int


class ServiceCommand(Command):
    """Also accepts one dash before a long name, and `--switch=false`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {
            name: option
            for option in self.params
            if isinstance(option, TyperOption)
            for name in option.opts
        }
        return super().parse_args(ctx, [_respell(argument, options) for argument in args])


def _respell(argument: str, options: dict[str, TyperOption]) -> str:
    name, equals, value = argument.partition("=")
    long_name = "--" + name.lstrip("-")
    if not name.startswith("-"):
        return argument
    if long_name.startswith("--zap-"):
        raise typer.BadParameter(
            f"{name}: the --zap-* flags are not supported; logs are always JSON. Remove it."
        )
    if long_name not in options:
        return argument
    option = options[long_name]
    if not (option.is_flag and equals and option.secondary_opts):
        return long_name + equals + value
    if value.lower() not in _BOOLEANS:
        raise typer.BadParameter(f"{name} is {value!r}. Use true or false.")
    return long_name if _BOOLEANS[value.lower()] else option.secondary_opts[0]


def address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 2**16):
        raise typer.BadParameter(f"{text!r} is no address. Use :PORT or HOST:PORT.")
    return Address(host.strip("[]") or None, int(port))


def seconds(text: str) -> float:
    with suppress(ValueError):
        if (total := parse_duration(text)) > 0:
            return total
    raise typer.BadParameter(f"{text!r} is no positive duration. Write it as 30s or 1m30s.")


def fail(message: str, code: int = 1) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(code)
