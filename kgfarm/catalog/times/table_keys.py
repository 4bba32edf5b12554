"""The roles that accepted keys give to a table's columns, on which its times and its feature view depend."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from kgfarm.catalog.keys.model import Key
from kgfarm.catalog.keys.name_matching import ID_WORDS, is_key_name
from kgfarm.catalog.keys.profiles import CatalogColumn, CatalogTable
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import LogicalType


class TableKeys:
    def __init__(self, table: CatalogTable, keys: Iterable[Key], time_names: Collection[str]) -> None:
        """`keys` have `table` on either side. `time_names` are its time columns, which identify no entity."""
        self.table, self._time_names = table, time_names
        columns = [key.columns for key in sorted(keys, key=lambda key: (key.confidence, key.columns))]
        self.outgoing = [key for key in columns if key.child == table.iri]
        self.incoming = [key for key in columns if key.parent == table.iri]
        self.parents: dict[str, Iri] = {
            key.child_columns[0]: key.parent / key.parent_columns[0] for key in self.outgoing if not key.is_composite
        }
        """The most confident parent column of each foreign key column."""
        self.reference_counts = Counter(key.parent_columns[0] for key in self.incoming if not key.is_composite)
        self.composite_parts = {
            *names for key in columns if key.is_composite for iri, names in key.sides if iri == table.iri
        }

    def is_in_key(self, name: str) -> bool:
        return name in self.parents or name in self.reference_counts

    def _is_time(self, column: CatalogColumn) -> bool:
        return column.name in self._time_names and not self.is_in_key(column.name)

    @cached_property
    def row_key(self) -> CatalogColumn | None:
        """The primary key. Among several candidates, it is the most referenced."""

        def get_rank(column: CatalogColumn) -> tuple:
            is_root = column.name not in self.parents
            return column.uniqueness == 1, is_root, self.reference_counts[column.name], column.primary_key_score

        columns = self.table.columns.values()
        if self.table.primary_key:  # A time that is the primary key stays a time, and is no entity.
            return next((column for column in columns if column.is_primary_key and not self._is_time(column)), None)
        first = next(
            (column for column in columns if column.can_be_foreign_key or column.type == LogicalType.FLOAT), None
        )
        candidates = [
            column
            for column in columns
            if column.can_be_primary_key and not self._is_time(column)
            if self.is_in_key(column.name) or column.has_key_name or (column is first and _is_unnamed_id(column))
        ]
        return max(candidates, key=get_rank, default=None)

    @cached_property
    def entity_columns(self) -> list[CatalogColumn]:
        return [
            column
            for column in self.table.columns.values()
            if column is self.row_key or self.is_in_key(column.name) or _is_external_id(column)
            if not self._is_time(column)
        ]

    @cached_property
    def repeated_entities(self) -> list[CatalogColumn]:
        return [column for column in self.entity_columns if column is not self.row_key and column.uniqueness < 1]

    @cached_property
    def key_names(self) -> set[str]:
        return {*(column.name for column in self.entity_columns), *self.composite_parts, *self.table.primary_key}


def _is_unnamed_id(column: CatalogColumn) -> bool:
    """Return whether a first `column` without a key name is an id: short text, or a dense range of integers."""
    if column.is_text:
        return column.type != LogicalType.NATURAL_LANGUAGE_TEXT
    is_dense = column.is_integer and column.max - column.min < 2 * column.distinct_count
    return column.position == 0 and (column.primary_key_score >= 0.7 or is_dense)


def _is_external_id(column: CatalogColumn) -> bool:
    """Return whether `column` is the id of an entity that has no table, such as `driver_id` in rides."""
    return column.can_be_foreign_key and not column.can_be_primary_key and is_key_name(column.name, ID_WORDS)
