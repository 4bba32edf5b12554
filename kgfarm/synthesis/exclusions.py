"""Records the tables and columns that no feature may read, and finds those that would leak the target."""

from collections.abc import Iterator

from kgfarm.catalog.keys.profiles import Catalog, CatalogTable
from kgfarm.catalog.times.store import get_table_times
from kgfarm.features.definitions import (
    Feature,
    get_source_columns,
)
from kgfarm.synthesis.model import Exclusion


class Exclusions:
    def __init__(self, catalog: Catalog, target: str, time_column: str | None) -> None:
        self._catalog, self._target, self._time_column = catalog, target, time_column
        self._reasons: dict[tuple[str, str | None], str] = {}

    def __iter__(self) -> Iterator[Exclusion]:
        return (Exclusion(table, column, reason) for (table, column), reason in self._reasons.items())

    def __contains__(self, table_and_column: tuple[str, str | None]) -> bool:
        return table_and_column in self._reasons

    def add_reason(self, table: str, column: str | None, reason: str) -> None:
        self._reasons.setdefault((table, column), reason)

    def allows_feature(self, feature: Feature) -> bool:
        columns = get_source_columns([feature]) if self._reasons else {}
        return not any((table, name) in self for table, names in columns.items() for name in (None, *names))

    def add_target(self, table: CatalogTable) -> None:
        """Exclude the target from a table that the labels were taken from, unless the table says when it is known.

        A label is unknown at its own cutoff, so the time of its row says nothing about when it becomes available.
        """
        if self._target not in table.columns:
            return
        times = get_table_times(self._catalog, table.iri)
        has_own_time = self._target in times.value_times or self._target in times.column_delays or bool(times.delay)
        is_history = bool(times.event_time or times.parent_keys) and self._time_column not in table.columns
        if self._time_column is None:
            self.add_reason(self._catalog.tables.get_label(table.iri), self._target, "It is the target.")
        elif not (has_own_time or is_history):
            reason = (
                "It is the target. To use its past values, declare when they are known with set_availability_delay."
            )
            self.add_reason(self._catalog.tables.get_label(table.iri), self._target, reason)
