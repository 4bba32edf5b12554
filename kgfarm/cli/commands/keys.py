"""Commands about keys, entities, feature views and times."""

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, main, make_k_option, open_farm, table_argument

_entity_argument = click.argument("entity", help="Entity name, as listed by `kgfarm entities`.")
_view_argument = click.argument("view", help="Feature view or table name.")
_table_option = click.option("--table", metavar="TABLE", help="A table of the entity, if its name is ambiguous.")


@frame_command("keys")
@click.argument("table", required=False, help="List only the keys from and to this table.")
@click.option("--candidates", is_flag=True, help="Include the candidates that were not accepted or were rejected.")
def list_keys(table: str | None, candidates: bool) -> pd.DataFrame:
    """List the foreign keys, with their evidence."""
    return open_farm().get_keys(table, candidates=candidates)


@frame_command("entities")
def list_entities() -> pd.DataFrame:
    """List the entities and the columns that identify them."""
    return open_farm().get_entities()


@frame_command("views")
def list_views() -> pd.DataFrame:
    """List the feature views and their times."""
    return open_farm().get_feature_views()


@frame_command("availability")
@click.argument("table", required=False, help="List only the columns of this table.")
def list_availability(table: str | None) -> pd.DataFrame:
    """List when each column's values become available."""
    return open_farm().get_availability(table)


@frame_command("features")
@click.argument("entity", help="Name of the entity, of one of its columns or of its table.")
@click.argument("target", required=False, help="Column to predict. It is excluded from the features.")
def list_features(entity: str, target: str | None) -> pd.DataFrame:
    """Find the features that describe an entity."""
    return open_farm().identify_features(entity, target)


@frame_command("joinable")
@table_argument
@make_k_option()
def list_joinable_tables(table: str, k: int) -> pd.DataFrame:
    """List the tables that a table can be joined to."""
    return open_farm().recommend_joinable_tables(table, k)


@frame_command("join-path")
@click.argument("start", help="Name of the first table.")
@click.argument("end", help="Name of the last table.")
def find_join_path(start: str, end: str) -> pd.DataFrame:
    """Find the shortest path of foreign keys between two tables."""
    return open_farm().get_join_path(start, end)


@frame_command("export-feast")
@click.argument("directory", help="Output directory. It must be new, empty or an earlier export.")
@click.argument("tables", nargs=-1, metavar="[TABLE]...", help="Tables to export.  [default: all that Feast can serve]")
def export_feast(directory: str, tables: tuple[str, ...]) -> pd.DataFrame:
    """Write the feature views as a Feast repository."""
    return open_farm().export_feast(directory, tables or None)


@frame_command("corrections")
def list_corrections() -> pd.DataFrame:
    """List the corrections to keys, entities, feature views, times and table groups."""
    return open_farm().get_corrections()


@main.group("correct")
def correct_group() -> None:
    """Record a persistent correction to a key, entity, feature view, time or table group."""


@correct_group.command("key")
@click.argument("verdict", type=click.Choice(["declare", "confirm", "reject"]), help="Add, accept or reject the key.")
@click.argument("fk_table", help="Referencing table.")
@click.argument("pk_table", help="Referenced table.")
@click.option(
    "--on", nargs=2, multiple=True, required=True, metavar="FK_COLUMN PK_COLUMN", help="Column pair. Repeatable."
)
def correct_key(verdict: str, fk_table: str, pk_table: str, on: tuple[tuple[str, str], ...]) -> None:
    """Declare, confirm or reject a foreign key, with one --on for each column of a composite key."""
    fk_columns, pk_columns = zip(*on, strict=True)
    getattr(open_farm(), f"{verdict}_key")(fk_table, fk_columns, pk_table, pk_columns)


@correct_group.command("entity-name")
@_entity_argument
@click.argument("name", help="New name.")
@_table_option
def rename_entity(entity: str, name: str, table: str | None) -> None:
    """Rename an entity."""
    open_farm().rename_entity(entity, name, table=table)


@correct_group.command("entity-column")
@_entity_argument
@click.argument("column", help="A column of the table that defines the entity.")
@_table_option
def set_entity_column(entity: str, column: str, table: str | None) -> None:
    """Change the column that identifies an entity."""
    open_farm().set_entity_column(entity, column, table=table)


@correct_group.command("event-time")
@_view_argument
@click.argument(
    "columns",
    nargs=-1,
    metavar="[COLUMN]...",
    help="Event time column, or the parts of one time. Omit it if the view has no event time.",
)
@click.option("--recorded-at", metavar="COLUMN", help="Column with the time at which each row became available.")
@click.option(
    "--valid-to", metavar="COLUMN", help="Column with the time until which each row applies.  [default: inferred]"
)
@click.option("--no-valid-to", is_flag=True, help="Rows apply indefinitely.")
def set_event_time(
    view: str, columns: tuple[str, ...], recorded_at: str | None, valid_to: str | None, no_valid_to: bool
) -> None:
    """Set the time columns of a feature view."""
    if valid_to and no_valid_to:
        raise click.UsageError(f"--valid-to {valid_to} and --no-valid-to exclude each other.")
    open_farm().set_event_time(view, columns or None, recorded_at, valid_to=False if no_valid_to else valid_to)


@correct_group.command("delay")
@table_argument
@click.argument("delay", help="Number of days, or text such as 8h or 30d.")
@click.option("--column", metavar="COLUMN", help="The column that is delayed.  [default: entire rows]")
def set_availability_delay(table: str, delay: str, column: str | None) -> None:
    """Declare how long after their time a table's values become known."""
    open_farm().set_availability_delay(table, delay, column)


@correct_group.command("drop-view")
@_view_argument
def drop_view(view: str) -> None:
    """Exclude a feature view from search and enrichment."""
    open_farm().drop_feature_view(view)


@correct_group.command("ungroup")
@click.argument("table", help="Name of a member, or of the group to separate all of its members.")
def ungroup_table(table: str) -> None:
    """Remove a table from its table group."""
    open_farm().ungroup_table(table)


@correct_group.command("undo")
@click.argument("correction", help="Correction ID, as listed by `kgfarm corrections`.")
def undo_correction(correction: str) -> None:
    """Remove a correction."""
    open_farm().undo_correction(correction)
