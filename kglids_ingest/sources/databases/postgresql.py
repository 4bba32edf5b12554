"""A PostgreSQL server, through ADBC. libpq reads the credentials from the environment or from ~/.pgpass."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

lazy import pyarrow as pa
lazy from adbc_driver_postgresql import dbapi

from kglids_ingest.errors import require_extra
from kglids_ingest.sources.base import DeclaredSchema, ForeignKey
from kglids_ingest.sources.databases.base import Database, join_table_name, quote_identifier, split_table_name

# Settings are local to the transaction, as a connection pooler shares the session. The last three fix the row order.
_BEGIN = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    """
    SELECT set_config(name, value, true) FROM (VALUES ('lock_timeout', '5s'), ('TimeZone', 'UTC'),
      ('synchronize_seqscans', 'off'), ('enable_indexonlyscan', 'off'), ('max_parallel_workers_per_gather', '0')
    ) AS setting (name, value)
    """,
)
_TABLES = """
    SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
      AND pg_class.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
"""
# Catalog queries take the table as $1. Unlike a cast to regclass, this lookup needs no privilege on the schema.
_TABLE_OID = """(
    SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = $1 AND relname = $2
)"""
_COLUMNS = f"""
    SELECT attname, coalesce(nullif(typbasetype, 0), atttypid)::regtype::text, col_description(attrelid, attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = {_TABLE_OID} AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_KEY_COLUMNS = """ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS part (attnum, position)
    JOIN pg_attribute USING (attnum) WHERE attrelid = {table} ORDER BY position
)"""
_KEYS = f"""
    SELECT {_KEY_COLUMNS.format(numbers="conkey", table="conrelid")}, nspname, relname,
      {_KEY_COLUMNS.format(numbers="confkey", table="confrelid")}
    FROM pg_constraint LEFT JOIN pg_class ON pg_class.oid = confrelid
    LEFT JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE conrelid = {_TABLE_OID} AND contype IN ('p', 'f') AND conparentid = 0 ORDER BY conname
"""
# What can change a table's values without writing a row: a rewrite, a new column's default, and a renamed enum label.
_STORAGE = f"""
    WITH RECURSIVE part (oid) AS (
      SELECT {_TABLE_OID} UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = oid
    )
    SELECT relkind IN ('v', 'f') OR relrowsecurity, relfilenode::text, ARRAY(
      SELECT concat(attnum, ' ', enumlabel) FROM pg_attribute LEFT JOIN pg_enum ON enumtypid = atttypid
      WHERE attrelid = part.oid AND NOT attisdropped ORDER BY attnum, enumsortorder
    ) FROM part JOIN pg_class USING (oid) ORDER BY oid
"""
_FINITE_TIME = "CASE WHEN isfinite({0}) THEN {0} END"
# The SQL that selects a column of each type. Any other type is read as text. The driver returns `numeric` as text.
_CONVERSIONS = {
    **dict.fromkeys(["boolean", "smallint", "integer", "bigint", "real", "double precision", "numeric", "bytea"], "{}"),
    **dict.fromkeys(["date", "timestamp without time zone", "timestamp with time zone"], _FINITE_TIME),
    "interval": "extract(epoch FROM {})::float8",
    "money": "{}::numeric",
}


class PostgresqlServer(Database):
    def __init__(self, url: str) -> None:
        require_extra("postgresql", "adbc_driver_postgresql", "Reading PostgreSQL")
        url = re.sub(r"^[^:]*", "postgresql", url)  # Accepts SQLAlchemy's `postgresql+psycopg://`.
        if "connect_timeout" not in url and "PGCONNECT_TIMEOUT" not in os.environ:
            url += f"{'&' if '?' in url else '?'}connect_timeout=10"
        self.connection = dbapi.connect(url, autocommit=True)
        self._run_statements(*_BEGIN)

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        return (dbapi.Error,)

    def list_tables(self) -> list[str]:
        return [join_table_name(*row) for row in self._fetch_rows(_TABLES)]

    def get_fingerprint(self, table: str) -> str:
        self._run_statements("ROLLBACK", *_BEGIN)  # Clears the previous table's locks, and its error if it had one.
        return super().get_fingerprint(table)

    def get_column_names(self, table: str) -> list[str]:
        return [name for name, *_ in self._fetch_rows(_COLUMNS, table)]

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        keys = self._fetch_rows(_KEYS, table)
        [(description,)] = self._fetch_rows(f"SELECT obj_description({_TABLE_OID}, 'pg_class')", table)
        return DeclaredSchema(
            next((columns for columns, schema, *_ in keys if schema is None), ()),
            [
                ForeignKey(columns, join_table_name(schema, parent), referenced_columns)
                for columns, schema, parent, referenced_columns in keys
                if schema is not None
            ],
            description,
            {name: comment for name, _, comment in self._fetch_rows(_COLUMNS, table)},
        )

    def _hash_rows(self, table: str) -> object:
        relation, storage = quote_identifier(*split_table_name(table)), self._fetch_rows(_STORAGE, table)
        column_types = [column_type for _, column_type, _ in self._fetch_rows(_COLUMNS, table)]
        if any(is_computed for is_computed, *_ in storage):
            rows = f"(SELECT ROW(kgfarm_row.*) AS value FROM {relation} AS kgfarm_row)"
        else:
            # Every insert and update writes its transaction id as `xmin`, and all rows of a transaction appear at once.
            # The number of rows for each id therefore identifies the content, with no need to decode it.
            rows = f"(SELECT ROW(xmin, count(*)) AS value FROM {relation} GROUP BY xmin)"
        return (
            column_types,
            storage,
            self._fetch_rows(f"SELECT sum(hashtextextended(value::text, 0)) FROM {rows} AS rows"),
        )

    def _is_view(self, table: str) -> bool:
        return any(is_computed for is_computed, *_ in self._fetch_rows(_STORAGE, table))

    def _select_columns(self, table: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        types = {name: column_type for name, column_type, _ in self._fetch_rows(_COLUMNS, table)}
        columns = (_CONVERSIONS.get(types[name], "{}::text").format(quote_identifier(name)) for name in names)
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(columns)} FROM {quote_identifier(*split_table_name(table))}")
            for batch in cursor.fetch_record_batch():
                yield pa.record_batch([getattr(column, "storage", column) for column in batch.columns], names=names)

    def _run_statements(self, *statements: str) -> None:
        with self.connection.cursor() as cursor:
            for statement in statements:
                cursor.executescript(statement)

    def _fetch_rows(self, sql: str, table: str | None = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            return cursor.execute(sql, table and split_table_name(table)).fetchall()
