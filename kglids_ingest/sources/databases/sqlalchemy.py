"""Any other database that has a SQLAlchemy dialect. Rows pass through Python objects, so it is slower."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

lazy import pyarrow as pa
lazy import sqlalchemy as sa

from kglids_ingest.errors import InputError, require_extra
from kglids_ingest.sources.base import DeclaredSchema, ForeignKey
from kglids_ingest.sources.databases.base import BATCH_ROWS, Database, join_table_name, split_table_name
lazy from kglids_ingest.tables.types.arrow import to_text_array

_SYSTEM_SCHEMAS = {"information_schema", "INFORMATION_SCHEMA", "sys", "SYS", "SYSTEM"}


class SqlalchemyServer(Database):
    def __init__(self, url: str) -> None:
        require_extra("sqlalchemy", "sqlalchemy", "Reading this database")
        try:
            engine_url = sa.make_url(url).set(password=os.environ.get("KGFARM_DATABASE_PASSWORD"))
            engine = sa.create_engine(engine_url, poolclass=sa.NullPool)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise InputError(f"its driver is not installed ({error}). Install it with pip.") from error
        self.connection = engine.connect()
        self.inspector = sa.inspect(self.connection)

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        return (sa.exc.SQLAlchemyError,)

    def list_tables(self) -> list[str]:
        # MySQL calls every database on the server a schema.
        is_mysql = self.connection.dialect.name in ("mysql", "mariadb") and self.inspector.default_schema_name
        schemas = [is_mysql] if is_mysql else set(self.inspector.get_schema_names()) - _SYSTEM_SCHEMAS
        return [
            join_table_name(schema, name)
            for schema in schemas
            for name in (*self.inspector.get_table_names(schema), *self.inspector.get_view_names(schema))
        ]

    def get_column_names(self, table: str) -> list[str]:
        schema, name = split_table_name(table)
        return [column["name"] for column in self.inspector.get_columns(name, schema)]

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        schema, name = split_table_name(table)
        description = None
        with suppress(NotImplementedError):
            description = self.inspector.get_table_comment(name, schema)["text"]
        return DeclaredSchema(
            self.inspector.get_pk_constraint(name, schema)["constrained_columns"],
            [
                ForeignKey(
                    key["constrained_columns"],
                    join_table_name(key["referred_schema"] or schema, key["referred_table"]),
                    key["referred_columns"],
                )
                for key in self.inspector.get_foreign_keys(name, schema)
            ],
            description,
            {column["name"]: column.get("comment") for column in self.inspector.get_columns(name, schema)},
        )

    def _is_view(self, table: str) -> bool:
        return True  # Nothing is known about the row order of an arbitrary database.

    def _select_columns(self, table: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema, name = split_table_name(table)
        statement = sa.select(sa.table(name, *map(sa.column, names), schema=schema))
        for rows in self.connection.execution_options(yield_per=BATCH_ROWS).execute(statement).partitions(BATCH_ROWS):
            # Text gives every batch one schema. The types are then inferred as for a file.
            yield pa.record_batch([to_text_array(cells) for cells in zip(*rows, strict=True)], names=names)
