"""Writes Arrow tables to each kind of source, through one interface."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import adbc_driver_sqlite.dbapi
import duckdb
import pyarrow.csv
import pyarrow.parquet as pq
from deltalake import write_deltalake

from tests.support.postgresql import execute_sql, open_cursor


@dataclass
class Store:
    location: object
    """What to ingest: a directory, or a server's URL."""
    template = "{}"

    def get_name(self, table):
        return self.template.format(table)

    def drop_table(self, table):
        path = self.location / self.get_name(table)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class CsvStore(Store):
    template = "{}.csv"

    def write_table(self, table, rows):
        pyarrow.csv.write_csv(rows, self.location / self.get_name(table))


class ParquetStore(Store):
    template = "{}.parquet"

    def write_table(self, table, rows):
        pq.write_table(rows, self.location / self.get_name(table))


class PartsStore(Store):
    def write_table(self, table, rows):
        self.drop_table(table)
        (self.location / table).mkdir()
        for index, offset in enumerate(range(0, len(rows), 20)):
            pq.write_table(rows.slice(offset, 20), self.location / table / f"part-{index}.parquet")


class HiveStore(Store):
    def write_table(self, table, rows):
        """Partition by the last column, which keeps the row order if `rows` is sorted by it."""
        self.drop_table(table)
        pq.write_to_dataset(rows, self.location / table, rows.column_names[-1:])


class DeltaStore(Store):
    def write_table(self, table, rows):
        write_deltalake(self.location / table, rows, mode="overwrite", schema_mode="overwrite")


class DatabaseStore(Store):
    def drop_table(self, table):
        self.execute_sql(f'DROP TABLE IF EXISTS "{table}"')


class SqliteStore(DatabaseStore):
    template = "shop.sqlite/{}"

    def execute_sql(self, *statements):
        with closing(sqlite3.connect(self.location / "shop.sqlite")) as connection:
            connection.executescript(";".join(statements))

    def write_table(self, table, rows):
        with adbc_driver_sqlite.dbapi.connect(str(self.location / "shop.sqlite")) as connection:
            with connection.cursor() as cursor:
                cursor.adbc_ingest(table, rows, mode="replace")
            connection.commit()


class DuckdbStore(DatabaseStore):
    template = "shop.duckdb/{}"

    def execute_sql(self, *statements):
        with duckdb.connect(self.location / "shop.duckdb") as connection:
            connection.execute(";".join(statements))

    def write_table(self, table, rows):
        with duckdb.connect(self.location / "shop.duckdb") as connection:
            connection.execute(f'DROP TABLE IF EXISTS "{table}"')
            connection.from_arrow(rows).create(f'"{table}"')


class PostgresqlStore(DatabaseStore):
    template = "public/{}"

    def execute_sql(self, *statements):
        execute_sql(self.location, *statements)

    def write_table(self, table, rows):
        with open_cursor(self.location) as cursor:
            cursor.adbc_ingest(table, rows, mode="replace")


DATABASE_STORES = {"sqlite": SqliteStore, "duckdb": DuckdbStore, "postgresql": PostgresqlStore}
STORES = {"csv": CsvStore, "parquet": ParquetStore, "parts": PartsStore, "hive": HiveStore, "delta": DeltaStore}
STORES |= DATABASE_STORES
