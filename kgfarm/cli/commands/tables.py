"""Commands about tables and their columns."""

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, make_k_option, open_farm, table_argument


@frame_command("tables")
def list_tables() -> pd.DataFrame:
    """List the ingested tables."""
    return open_farm().get_tables()


@frame_command("columns")
@click.argument("table", required=False, help="Name of an ingested table.  [default: all tables]")
def list_columns(table: str | None) -> pd.DataFrame:
    """List column profiles."""
    return open_farm().get_columns(table)


@frame_command("search")
@click.argument("words", nargs=-1, required=True, help="Search terms. Synonyms and abbreviations also match.")
@make_k_option(20)
def search_names(words: tuple[str, ...], k: int) -> pd.DataFrame:
    """Find datasets, tables, columns, entities and pipelines by name."""
    return open_farm().search(" ".join(words), k)


@frame_command("unionable")
@table_argument
@make_k_option()
def list_unionable_tables(table: str, k: int) -> pd.DataFrame:
    """List the tables whose columns best match a table's columns."""
    return open_farm().recommend_unionable_tables(table, k)
