"""The root command, and the options that commands share. Heavy imports are lazy, so that --help is fast."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from kgfarm.cli.errors import ErrorReportingGroup
lazy from kgfarm import KGFarm
lazy from kgfarm.cli.formatting import print_frame

type Decorator = Callable[[Any], Any]

DIRECTORY_PATH = click.Path(file_okay=False, path_type=Path)
FILE_PATH = click.Path(dir_okay=False, path_type=Path)
_HELP_SECTION_BY_MODULE = {
    "demo": "Getting started",
    "synthesis": "Feature synthesis",
    "graph": "Graph",
    "tables": "Tables",
    "pipelines": "Notebooks and scripts",
    "keys": "Keys and entities",
    "enrich": "Enrichment and preparation",
    "prepare": "Enrichment and preparation",
    "training": "Models",
    "operators": "Operators",
    "web": "Publishing",
}


class _RootGroup(ErrorReportingGroup):
    group_class = ErrorReportingGroup

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in _HELP_SECTION_BY_MODULE.values()}
        for name, command in self.commands.items():
            title = _HELP_SECTION_BY_MODULE[command.callback.__module__.rpartition(".")[2]]
            sections[title].append((name.ljust(name_width), command.get_short_help_str(limit=200)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--workspace", "-w", metavar="DIR", help="Workspace directory.  [default: $KGFARM_WORKSPACE or .kgfarm]")
@click.option("--endpoint", metavar="URL", help="Query URL of a SPARQL store to use instead of the embedded one.")
@click.option("--update-endpoint", metavar="URL", help="Update URL of that store.  [default: derived from --endpoint]")
@click.option("--scheduler", metavar="ADDRESS", help="Dask scheduler to use instead of local worker processes.")
@click.version_option(package_name="kgfarm")
def main(**_: str | None) -> None:
    """Build a knowledge graph of tables and notebooks, then find, join and prepare features with it."""


def get_root_option(name: str) -> str | None:
    return click.get_current_context().find_root().params[name]


def open_farm() -> KGFarm:
    """Return the `KGFarm` for the root command's options. It is created once per invocation."""
    root_context = click.get_current_context().find_root()
    if root_context.obj is None:
        root_context.obj = KGFarm(**root_context.params)
    return root_context.obj


def frame_command(name: str) -> Callable[[Callable[..., pd.DataFrame]], click.Command]:
    """Return a decorator that registers a command with a --format option and prints the frame that it returns."""

    def register_command(get_frame: Callable[..., pd.DataFrame]) -> click.Command:
        @wraps(get_frame)
        def print_result(output_format: str, **arguments: Any) -> None:
            frame = get_frame(**arguments)
            print_frame(frame, output_format)
            # The usual cause is a different working directory than that of the ingest.
            if not len(frame) and (farm := open_farm()).get_sources().empty:
                location = "the store" if get_root_option("endpoint") else farm.workspace.directory
                click.echo(f"Nothing has been ingested into {location}. Run `kgfarm ingest DIRECTORY`.", err=True)

        return _format_option(main.command(name)(print_result))

    return register_command


def make_k_option(default: int = 10) -> Decorator:
    return click.option(
        "-k", type=click.IntRange(0), metavar="N", default=default, show_default=True, help="Maximum number of results."
    )


class OutputPathType(click.ParamType):
    """The path of an output table, validated before the command runs. `-` (standard output) converts to None."""

    name = "file"

    def convert(self, value: Any, parameter: Any, context: Any) -> Path | None:
        if value == "-":
            return None
        if Path(value).suffix.lower() not in (".csv", ".parquet"):
            self.fail(f"The file name must end in .csv or .parquet, got {value!r}.", parameter)
        return Path(value).expanduser()


_formats = click.Choice(["table", "csv", "json"], case_sensitive=False)
_format_option = click.option(
    "--format", "output_format", type=_formats, default="table", show_default=True, help="Output format."
)
output_option = click.option(
    "--output", "-o", type=OutputPathType(), help="Output .csv or .parquet file.  [default: CSV on standard output]"
)
workers_option = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Number of worker processes.  [default: one per CPU core]"
)
table_argument = click.argument("table", help="Name of an ingested table.")
table_or_file_argument = click.argument("table", help="Path of a table file, or name of an ingested table.")
