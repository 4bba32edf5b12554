"""A DuckDB file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import duckdb
lazy import pyarrow as pa

from kglids_ingest.sources.base import DeclaredSchema, ForeignKey
from kglids_ingest.sources.databases.base import (
    BATCH_ROWS,
    Database,
    join_table_name,
    quote_identifier,
    split_table_name,
)

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,  # A view in the file must not read other files or URLs.
    "temp_directory": "",  # The default is beside the file.
    "threads": 1,  # Gives views a stable row order.
}


class DuckdbFile(Database):
    def __init__(self, path: Path) -> None:
        self.connection = duckdb.connect(path, read_only=True, config=_CONFIG)
        self.connection.execute("SET TimeZone = 'UTC'")

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        return (duckdb.Error,)

    def list_tables(self) -> list[str]:
        rows = self.connection.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
        return [_make_table_name(schema, name) for schema, name in rows]

    def get_column_names(self, table: str) -> list[str]:
        return self.connection.sql(f"FROM {self._quote_table(table)}").columns

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        fields = "constraint_type, constraint_column_names, referenced_table, referenced_column_names"
        constraints = self._select_metadata(fields, "duckdb_constraints()", table)
        schema, _ = _split_table_name(table)  # A foreign key cannot cross schemas.
        descriptions = self._select_metadata("comment", "duckdb_tables()", table)
        return DeclaredSchema(
            next((columns for kind, columns, *_ in constraints if kind == "PRIMARY KEY"), ()),
            [
                ForeignKey(columns, _make_table_name(schema, parent), referenced_columns)
                for kind, columns, parent, referenced_columns in constraints
                if kind == "FOREIGN KEY"
            ],
            descriptions[0][0] if descriptions else None,
            dict(self._select_metadata("column_name, comment", "duckdb_columns()", table)),
        )

    def _hash_rows(self, table: str) -> object:
        # The outer hash mixes the bits of the last column, which the inner one only XORs in.
        rows = self.connection.sql(f"SELECT row_number() OVER (), * FROM {self._quote_table(table)}")
        return list(map(str, rows.types)), rows.aggregate("sum(hash(hash(*COLUMNS(*))))").fetchall()

    def _is_view(self, table: str) -> bool:
        return not self._select_metadata("1", "duckdb_tables()", table)

    def _select_columns(self, table: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        rows = self.connection.sql(f"SELECT {', '.join(map(quote_identifier, names))} FROM {self._quote_table(table)}")
        columns = (
            _convert_column(quote_identifier(name), str(column_type))
            for name, column_type in zip(names, rows.types, strict=True)
        )
        return iter(rows.project(", ".join(columns)).to_arrow_reader(BATCH_ROWS))

    def _select_metadata(self, fields: str, function: str, table: str) -> list[Any]:
        condition = "database_name = current_database() AND schema_name = ? AND table_name = ?"
        query = f"SELECT {fields} FROM {function} WHERE {condition}"
        return self.connection.execute(query, _split_table_name(table)).fetchall()

    def _quote_table(self, table: str) -> str:
        # Without the catalog, a schema that is named like the file would be ambiguous.
        [(catalog,)] = self.connection.execute("SELECT current_database()").fetchall()
        return quote_identifier(catalog, *_split_table_name(table))


def _convert_column(column: str, column_type: str) -> str:
    if column_type == "INTERVAL":
        return f"epoch({column})"
    if column_type == "DATE" or (column_type.startswith("TIMESTAMP") and not column_type.endswith("]")):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    return column


def _make_table_name(schema: str, name: str) -> str:
    return join_table_name(name) if schema == "main" else join_table_name(schema, name)


def _split_table_name(table: str) -> list[str]:
    return ["main", *split_table_name(table)][-2:]
