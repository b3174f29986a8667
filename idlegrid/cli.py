"""The conventions that all four commands keep: options, errors and exit status."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from idlegrid import __version__, home, terminal, units
from idlegrid.errors import GridError, UsageError

_HOME = "idlegrid.home"


def _keep_home(context: click.Context, _option: click.Parameter, given: Path | None) -> None:
    if given is not None:
        context.meta[_HOME] = given


def _home_option() -> click.Option:
    return click.Option(
        ["--home"],
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        expose_value=False,
        callback=_keep_home,
        help="Where keys and data are kept. Default: IDLEGRID_HOME, or your data folder.",
    )


def current_home() -> Path:
    return home.locate(click.get_current_context().meta.get(_HOME))


class Command(click.Command):
    """Takes --home after its name as well as before."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_home_option())


class Group(Command, click.Group):
    command_class = Command
    group_class = type

    def main(self, *args: Any, **kwargs: Any) -> Any:
        terminal.prepare_streams()
        try:
            # Patterns such as --each "*.mov" are ours to expand, on Windows too.
            return super().main(*args, windows_expand_args=False, **kwargs)
        except GridError as error:
            terminal.say(f"Error: {error}")
            sys.exit(error.exit_status)
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            terminal.say(f"Error: {where}{error.strerror or error}")
            sys.exit(UsageError.exit_status)


def program(name: str) -> Callable[[Callable[..., None]], Group]:
    def make(function: Callable[..., None]) -> Group:
        function = click.version_option(__version__, prog_name=name)(function)
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        return click.group(name, cls=Group, context_settings=settings)(function)

    return make


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[object], float]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except UsageError as error:
            self.fail(str(error), param, ctx)


DURATION = _Quantity("duration", units.parse_duration)
SIZE = _Quantity("size", units.parse_size)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
