"""Commands that join features to a table."""

import ast
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, main, open_farm, output_option, table_or_file_argument
from kglids_ingest.errors import InputError
lazy from kgfarm.api.enrichment import plan_option
lazy from kgfarm.catalog.groups.model import get_members
lazy from kgfarm.catalog.keys.profiles import Catalog
lazy from kgfarm.cli.formatting import print_frame
lazy from kgfarm.cli.table_io import get_table_paths, read_table, validate_output_paths, write_table
lazy from kgfarm.enrich.arguments import JoinArguments
lazy from kgfarm.enrich.join import Join
lazy from kgfarm.enrich.option import JoinOption
lazy from kgfarm.utils.dataframe_validation import validate_column_names


def _to_optional_list(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def _add_search_parameters(command: Callable[..., Any]) -> Callable[..., Any]:
    for add_parameter in (
        click.option("--timezone", metavar="ZONE", help="Time zone of naive timestamps, such as Europe/Paris."),
        click.option("--as-of", metavar="TIME", help="Cutoff time for all rows. No later value is joined."),
        click.option(
            "--left-time",
            multiple=True,
            callback=_to_optional_list,
            metavar="COLUMN",
            help="Each row's cutoff time. Repeat it for a time in several columns.  [default: the only time]",
        ),
        click.option(
            "--freshness", metavar="DURATION", help="Maximum age of values, and aggregation window: days, or 6h."
        ),
        click.option(
            "--target",
            metavar="COLUMN",
            help="Rank the options by their gain in predicting this column, and exclude columns that determine it.",
        ),
        table_or_file_argument,
    ):
        command = add_parameter(command)
    return command


@frame_command("options")
@_add_search_parameters
def list_options(table: str, target: str | None, **time_options: Any) -> pd.DataFrame:
    """List the joins that add features to a table, best first."""
    options = open_farm().search_enrichment_options(read_table(table), target, **time_options)
    options.insert(0, "option", options.index + 1)
    if click.get_current_context().params["output_format"] != "table":
        return options
    paths = [_format_via(JoinOption.from_argument(row)) for _, row in options.iterrows()]
    options = options.drop(columns=["via_on", "via_to", "via_kind"])
    return options.assign(via=paths, excluded=list(map(list, options["excluded"])))


@main.command("enrich")
@_add_search_parameters
@click.option(
    "--with",
    "option_texts",
    multiple=True,
    metavar="OPTION",
    help="Join to apply: a table name, a number from `kgfarm options` with the same --target, or a mapping such as "
    "\"{'table': 'airports', 'left_on': ['origin']}\". Repeatable.  [default: 1]",
)
@click.option(
    "--window",
    "windows",
    multiple=True,
    callback=_to_optional_list,
    metavar="DURATION",
    help="Window of aggregates, such as 30d, or `all`. Repeatable.  [default: --freshness]",
)
@click.option(
    "--aggregate",
    "aggregates",
    multiple=True,
    callback=_to_optional_list,
    metavar="NAME",
    help="Aggregate to compute: count, mean, sum, min, max, last, distinct, std or median. Repeatable.",
)
@click.option("--drop-stale", is_flag=True, help="Remove the rows whose match is older than --freshness.")
@output_option
def enrich_table(
    table: str,
    target: str | None,
    option_texts: tuple[str, ...],
    windows: list[str] | None,
    aggregates: list[str] | None,
    drop_stale: bool,
    output: Path | None,
    **time_options: Any,
) -> None:
    """Join features to a table."""
    farm, frame = open_farm(), read_table(table)
    validate_column_names(frame.columns, [] if target is None else [target])
    search_options = cache(lambda: farm.search_enrichment_options(frame, target, **time_options))
    options = [_parse_option(text, search_options) for text in option_texts or ["1"]]
    arguments = JoinArguments.from_arguments(**time_options, windows=windows, aggregates=aggregates)
    catalog = Catalog.from_graph(farm.workspace, farm.workspace.read())
    joins = [plan_option(catalog, frame, option, arguments, target) for option in options]
    validate_output_paths([output], [*get_table_paths(table), *(*_get_joined_paths(join) for join in joins)])
    enriched, reports = frame, []
    for join in joins:
        enriched = join.apply(enriched, drop_stale)
        report = enriched.attrs.pop("enrichment")
        reports.append({"table": report["table"], "left_on": list(join.left_on)} | report)
    _print_reports(reports)
    write_table(enriched, output)


def _print_reports(reports: list[dict[str, Any]]) -> None:
    print_frame(pd.DataFrame(reports).drop(columns=["times", "unverified", "excluded"]), err=True)
    unverified = [(report["table"], report["unverified"]) for report in reports if report["unverified"]]
    excluded = [(report["table"], *item) for report in reports for item in report["excluded"].items()]
    for rows, names in ((unverified, ["table", "unverified"]), (excluded, ["table", "excluded", "reason"])):
        if rows:
            click.echo(err=True)
            print_frame(pd.DataFrame(rows, columns=names), err=True)


def _format_via(option: JoinOption) -> str:
    """Return the intermediate tables, each with the key that leads to it and the key that leads on."""
    return " > ".join(f"{join.table} ({', '.join(join.on)} > {', '.join(join.to)})" for join in option.via)


def _parse_option(text: str, search_options: Callable[[], pd.DataFrame]) -> Any:
    if text.isdecimal():
        options = search_options()
        if not 1 <= int(text) <= len(options):
            raise InputError(f"There is no option {text} for --with: `kgfarm options` lists {len(options)}.")
        return options.iloc[int(text) - 1]
    try:
        return ast.literal_eval(text) if text.startswith("{") else text
    except SyntaxError, TypeError, ValueError:
        raise InputError(f"--with must be a valid mapping, got {text!r}. Quote each name, as --help shows.") from None


def _get_joined_paths(join: Join) -> list[Path]:
    return [member.path for source in join.sources.values() for member in get_members(source.table)]
