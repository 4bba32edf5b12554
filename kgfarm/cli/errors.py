"""Click classes that print each error and warning as one message, with option names in place of parameter names."""

import re
import warnings
from typing import Any

import click

from kglids_ingest.errors import KGFarmError

_PARAMETER_NAME = re.compile(
    r"""
    (?<!\w)'[^']*' | "[^"]*"                      # A quoted value, matched so that it is not replaced.
    | `(\w+)`                                     # `table`
    | (?<!\S) ([a-z]+_[a-z]+) (?=[.,;]?(?:\s|$))  # left_time
    """,
    re.VERBOSE,
)


class ErrorReportingCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except click.NoSuchOption as error:
            if any(error.option_name in parameter.opts for parameter in context.find_root().command.params):
                hint = f"Put {error.option_name} before the command, directly after `kgfarm`."
                raise click.UsageError(hint, context) from None
            raise

    def invoke(self, context: click.Context) -> Any:
        def print_warning(message: object, *_: object, **__: object) -> None:
            click.echo(f"Warning: {self._substitute_option_names(message)}", err=True)

        try:
            with warnings.catch_warnings():
                warnings.showwarning = print_warning
                return super().invoke(context)
        except KGFarmError as error:
            raise click.ClickException(self._substitute_option_names(error)) from error

    def _substitute_option_names(self, message: object) -> str:
        flags = {parameter.name: parameter.opts[0] for parameter in self.params if isinstance(parameter, click.Option)}
        return _PARAMETER_NAME.sub(lambda match: flags.get(match[1] or match[2], match[0]), str(message))


class ErrorReportingGroup(click.Group):
    command_class = ErrorReportingCommand
