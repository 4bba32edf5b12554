"""Commands that build labels, synthesize features, and apply stored feature sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from kgfarm.cli.app import FILE_PATH, frame_command, main, open_farm, output_option, table_or_file_argument
lazy from kgfarm import FeatureSet
lazy from kgfarm.catalog.tables import get_tables
lazy from kgfarm.cli.formatting import print_frame
lazy from kgfarm.cli.table_io import get_table_paths, read_table, validate_output_paths, write_table

_MAX_PRINTED_FEATURES = 20
_feature_set_argument = click.argument("feature_set", help="Name of a feature set, or a file that --save wrote.")
_version_option = click.option("--version", type=click.IntRange(1), metavar="N", help="[default: the latest]")


@main.command("labels")
@click.argument("entity", help="Name of the entity to label, or of one of its columns.")
@click.argument("table", help="Name of the ingested table of events.")
@click.option(
    "--aggregate",
    type=click.Choice(["count", "any", "sum", "mean", "min", "max"]),
    default="count",
    show_default=True,
    help="How the events become a label.",
)
@click.option("--horizon", required=True, metavar="DURATION", help="Length of the window: days, or text such as 8h.")
@click.option("--column", metavar="COLUMN", help="Column to aggregate.")
@click.option("--where", metavar="CONDITION", help="The events that count, such as \"status = 'paid'\".")
@click.option(
    "--cutoffs",
    multiple=True,
    metavar="VALUE",
    help="A number of cutoffs below 1000, a spacing such as 7d, or a time. Repeatable for times.",
)
@click.option("--active-within", metavar="DURATION", help="Keep only the entities with an event this recently.")
@output_option
def create_labels(cutoffs: tuple[str, ...], output: Path | None, **arguments: Any) -> None:
    """Label each entity at each cutoff with what it did next."""
    _validate_outputs([output])
    write_table(open_farm().create_labels(cutoffs=_parse_cutoffs(cutoffs), **arguments), output)


@main.command("synthesize")
@table_or_file_argument
@click.option("--target", default="label", show_default=True, metavar="COLUMN", help="Column to predict.")
@click.option("--time-column", metavar="COLUMN", help="Each row's cutoff time.  [default: the only time column]")
@click.option("--key", "keys", multiple=True, metavar="COLUMN[=ENTITY]", help="A key column. Repeatable.")
@click.option("--max-features", type=click.IntRange(1), default=200, show_default=True, metavar="N", help="At most N.")
@click.option("--time-budget", metavar="DURATION", help="Seconds, or text such as 5min, after which the search ends.")
@click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="Seed of the samples.")
@click.option("--name", metavar="NAME", help="Register the feature set in the graph under this name.")
@click.option("--save", type=FILE_PATH, help="Write the definitions to this JSON file.")
@output_option
def synthesize_features(
    table: str, keys: tuple[str, ...], save: Path | None, output: Path | None, **arguments: Any
) -> None:
    """Search for the features that predict a table of labels, and write it with them."""
    _validate_outputs([output, save], table)
    labels = read_table(table)
    feature_set = open_farm().synthesize_features(labels, keys=_parse_keys(keys), **arguments)
    click.echo(repr(feature_set), err=True)
    definitions = feature_set.get_definitions()[["feature", "importance", "availability"]]
    print_frame(definitions.head(_MAX_PRINTED_FEATURES), err=True)
    if save:
        feature_set.save(save)
    write_table(_append_features(labels, feature_set), output)


@frame_command("feature-sets")
@click.argument("feature_set", required=False, help="List the features of this name or file instead.")
@click.option("--exclusions", is_flag=True, help="List what its search excluded instead.")
@_version_option
def list_feature_sets(feature_set: str | None, exclusions: bool, version: int | None) -> pd.DataFrame:
    """List the named feature sets, or the features of one."""
    if feature_set is None:
        if exclusions or version:
            raise click.UsageError("--exclusions and --version require FEATURE_SET.")
        return open_farm().get_feature_sets()
    loaded = open_farm().load_feature_set(feature_set, version=version)
    return loaded.get_exclusions() if exclusions else loaded.get_definitions()


@main.command("compute-features")
@_feature_set_argument
@table_or_file_argument
@_version_option
@output_option
def compute_features(feature_set: str, table: str, version: int | None, output: Path | None) -> None:
    """Append the features of a feature set to new rows, from the sources as they are now."""
    _validate_outputs([output], table)
    write_table(_append_features(read_table(table), open_farm().load_feature_set(feature_set, version=version)), output)


@main.command("feature-sql")
@_feature_set_argument
@click.option(
    "--dialect",
    type=click.Choice(["duckdb", "postgres", "spark"]),
    default="duckdb",
    show_default=True,
    help="SQL dialect.",
)
@_version_option
def print_feature_sql(feature_set: str, dialect: str, version: int | None) -> None:
    """Print the query that computes a feature set in your own database."""
    click.echo(open_farm().load_feature_set(feature_set, version=version).to_sql(dialect))


def _parse_cutoffs(texts: Sequence[str]) -> object:
    if len(texts) != 1:
        return list(texts) or None
    return int(texts[0]) if texts[0].isdecimal() and len(texts[0]) < 4 else texts[0]


def _parse_keys(texts: Sequence[str]) -> object:
    if not any("=" in text for text in texts):
        return list(texts) or None
    if not all("=" in text for text in texts):
        raise click.UsageError(f"--key must name an entity for all columns or for none, got {list(texts)}.")
    return dict(text.split("=", 1) for text in texts)


def _validate_outputs(paths: Sequence[Path | None], table: str | None = None) -> None:
    """Any ingested table may be an input."""
    ingested = (record.path for record in get_tables(open_farm().workspace.read()))
    validate_output_paths(paths, [*ingested, *(get_table_paths(table) if table else ())])


def _append_features(rows: pd.DataFrame, feature_set: FeatureSet) -> pd.DataFrame:
    features = feature_set.transform(rows)
    return pd.concat([rows.drop(columns=features.columns, errors="ignore"), features], axis=1)
