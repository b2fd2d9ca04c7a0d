"""The kinds of command. Their help fits 80 columns: plain lists, in sections."""

import gc
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand

_FLAG_COLUMN = 28


class Command(TyperCommand):
    unlisted_section = ""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if isinstance(parameter, TyperArgument) else "Options"
                title = getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            if records and title != self.unlisted_section:
                lines = (line for record in records for line in _entry(*record, formatter.width))
                formatter.write("\n".join(["", f"{title}:", *lines, ""]))

    def get_short_help_str(self, limit: int = 0) -> str:
        return (self.help or "").partition("\n")[0]


class Batch(Command):
    """Builds many objects and frees few: looking for garbage would take a third of its time."""

    def invoke(self, ctx: Any) -> Any:
        gc.disable()
        try:
            return super().invoke(ctx)
        finally:
            gc.enable()


class Question(Batch):
    """No flag of the platform's workloads changes who may call what."""

    unlisted_section = "Platform"


def _entry(flag: str, description: str, width: int) -> Iterator[str]:
    """Never breaks a flag or a default at its hyphens, so that both can be copied."""
    wrap = partial(textwrap.wrap, break_on_hyphens=False, break_long_words=False)
    room = width - _FLAG_COLUMN
    text, bracket, facts = description.rpartition("  [")
    lines = wrap(description, room)
    if len(lines) > 1 and bracket:
        lines = [*wrap(text, room), *wrap(f"[{facts}", room)]
    if len(flag) + 4 > _FLAG_COLUMN:
        yield from wrap(flag, width, initial_indent="  ", subsequent_indent="  ")
        flag = ""
    for line in lines or [""]:
        yield f"  {flag}".ljust(min(_FLAG_COLUMN, width - len(line))) + line
        flag = ""


def application(description: str, add_completion: bool = True) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=add_completion,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
