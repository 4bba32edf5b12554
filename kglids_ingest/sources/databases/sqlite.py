"""A SQLite file, through ADBC."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy from adbc_driver_sqlite import StatementOptions, dbapi

from kglids_ingest.sources.base import DeclaredSchema, ForeignKey
from kglids_ingest.sources.databases.base import (
    BATCH_ROWS,
    Database,
    join_table_name,
    quote_identifier,
    split_table_name,
)

# Any SQLite cell can have any storage class, so a column is read as the widest class that occurs in it.
_WIDEST_CLASS = (
    "ifnull(max(CASE typeof({0}) WHEN 'integer' THEN {0} NOT IN (0, 1) WHEN 'real' THEN 2 WHEN 'text' THEN 3 "
    "WHEN 'blob' THEN 4 END), 3)"
)
_STORAGE_CLASSES = ("INTEGER", "INTEGER", "REAL", "TEXT", "BLOB")
_WAL_FORMAT_BYTE = slice(18, 19)


class SqliteFile(Database):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            uses_wal = file.read(100)[_WAL_FORMAT_BYTE] == b"\2"
        # Even a read-only connection would create the log files of a closed WAL database in the source's directory.
        is_closed_wal = uses_wal and not Path(f"{path}-wal").exists()
        self.connection = dbapi.connect(f"{path.absolute().as_uri()}?mode=ro&immutable={int(is_closed_wal)}")
        self._fetch_rows("PRAGMA busy_timeout = 2000")

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        return (dbapi.Error,)

    def list_tables(self) -> list[str]:
        rows = self._fetch_rows(
            "SELECT name FROM pragma_table_list WHERE type != 'shadow' AND name NOT GLOB 'sqlite_*'"
        )
        return [join_table_name(name) for (name,) in rows]

    def get_column_names(self, table: str) -> list[str]:
        return list(self._get_declared_types(table))

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        # Identifiers are case-insensitive, and a foreign key without a column list refers to the primary key.
        rows = self._fetch_rows(
            """
            SELECT key.id, parent.name, key."from", parent_column.name
            FROM pragma_foreign_key_list(?) AS key
            JOIN sqlite_schema AS parent ON parent.name = key."table" COLLATE NOCASE AND parent.type = 'table'
            JOIN pragma_table_xinfo(parent.name) AS parent_column
              ON ifnull(parent_column.name = key."to" COLLATE NOCASE, parent_column.pk = key.seq + 1)
            ORDER BY key.id DESC, key.seq
            """,
            *split_table_name(table),
        )
        foreign_keys = []
        for (_, parent), key_rows in groupby(rows, itemgetter(0, 1)):
            *_, columns, referenced_columns = zip(*key_rows, strict=True)
            foreign_keys.append(ForeignKey(columns, join_table_name(parent), referenced_columns))
        rows = self._fetch_rows("SELECT name FROM pragma_table_xinfo(?) WHERE pk ORDER BY pk", *split_table_name(table))
        return DeclaredSchema([name for (name,) in rows], foreign_keys)

    def _is_view(self, table: str) -> bool:
        return self._fetch_rows("SELECT type FROM pragma_table_list(?)", *split_table_name(table)) == [("view",)]

    def _select_columns(self, table: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # A covering index would return some columns in another row order than the others.
        relation, columns = f"{quote_identifier(*split_table_name(table))} NOT INDEXED", [*map(quote_identifier, names)]
        [ranks] = self._fetch_rows(f"SELECT {', '.join(map(_WIDEST_CLASS.format, columns))} FROM {relation}")
        classes = [_STORAGE_CLASSES[rank] for rank in ranks]
        # The driver infers the Arrow types from the first rows, so an extra first row has a value of each type.
        typed_row = ", ".join(f"CAST(0 AS {storage_class})" for storage_class in classes)
        casts = ", ".join(map("CAST({} AS {})".format, columns, classes, strict=True))
        declared_types = self._get_declared_types(table)
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.BATCH_ROWS.value: str(BATCH_ROWS)})
            reader = cursor.execute(f"SELECT {typed_row} UNION ALL SELECT {casts} FROM {relation}").fetch_record_batch()
            schema = pa.schema(
                (name, pa.bool_() if rank == 0 and declared_types[name].startswith("BOOL") else arrow_type)
                for name, rank, arrow_type in zip(names, ranks, reader.schema.types, strict=True)
            )
            for index, batch in enumerate(reader):
                yield pa.record_batch(batch.columns, schema=schema).slice(0 if index else 1)

    def _get_declared_types(self, table: str) -> dict[str, str]:
        query = "SELECT name, upper(type) FROM pragma_table_xinfo(?) WHERE hidden != 1"
        return dict(self._fetch_rows(query, *split_table_name(table)))

    def _fetch_rows(self, sql: str, *parameters: str) -> list[Any]:
        with self.connection.cursor() as cursor:
            return cursor.execute(sql, parameters or None).fetchall()
