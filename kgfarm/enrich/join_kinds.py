"""Infers which kinds of join suit a feature view on given key columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from kgfarm.catalog.keys.composite import may_be_unique
from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.keys.profiles import CatalogTable, compute_uniqueness
from kgfarm.catalog.times.names import TimeKind, classify_time_name, has_meaning
from kgfarm.catalog.views.model import FeatureView
from kgfarm.enrich.option import AGGREGATE, LOOKUP, POINT_IN_TIME
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import Iri


def infer_join_kinds(view: FeatureView, table: CatalogTable, keys: Sequence[str]) -> list[str]:
    """Return the kinds of join that suit `view` on the columns `keys`, with the default first."""
    is_history = view.times.event_time is not None and not set(view.times.event_time.columns) <= set(keys)
    if set(keys) < table.primary_key:
        is_unique = False
    elif len(keys) == 1:
        column = table[keys[0]]
        # A few duplicates are errors in a table's own key, but in a foreign key they are rows with the same parent.
        entity = view.entities.get(column.name)
        is_foreign_key = entity and entity.table != view.table and column.name != view.row_key
        is_unique = column.uniqueness == 1 or (column.can_be_primary_key and not (is_history or is_foreign_key))
    else:
        is_unique = may_be_unique(table, keys)
        with suppress(KGFarmError):  # A file that changed since its ingest must fail its join, not the entire search.
            is_unique = is_unique and compute_uniqueness(table.hash_all_rows(keys)) >= (1 if is_history else 0.999)
    if is_unique:
        return [POINT_IN_TIME if requires_cutoff(view, table, keys) else LOOKUP]
    if not is_history:
        return [AGGREGATE]
    has_row_id = view.row_key is not None and view.row_key not in keys
    if view.recorded_at and not has_row_id:
        return [POINT_IN_TIME, AGGREGATE]
    if not may_be_unique(table, [*keys, *view.time_columns], min_uniqueness=0.8):
        return [AGGREGATE] if has_row_id else [AGGREGATE, POINT_IN_TIME]
    is_event_log = has_meaning(table.title[-1:], "event_table") or (has_row_id and not view.recorded_at)
    return [AGGREGATE, POINT_IN_TIME] if is_event_log else [POINT_IN_TIME, AGGREGATE]


def infer_kinds_after_aggregate(
    joins: Sequence[KeyColumns], get_kinds: Callable[[Iri, tuple[str, ...]], list[str]]
) -> list[str] | None:
    """Return the kind of each of the `joins` that follow an aggregate, or None if the path is many-to-many.

    Each join leads from its `child` to its `parent`. Those up to the last one to many rows are aggregates, even if they
    are one-to-one, and must start from a unique key. The others are lookups. `get_kinds` is as `infer_join_kinds`.
    """

    def is_unique(table: Iri, keys: tuple[str, ...]) -> bool:
        return AGGREGATE not in get_kinds(table, keys)

    aggregate_count = max((count for count, join in enumerate(joins, 1) if not is_unique(*join.sides[1])), default=0)
    if not all(is_unique(*join.sides[0]) for join in joins[:aggregate_count]):
        return None
    return [AGGREGATE] * aggregate_count + [LOOKUP] * (len(joins) - aggregate_count)


def requires_cutoff(view: FeatureView, table: CatalogTable, keys: Sequence[str]) -> bool:
    """A view with an event time does, unless `keys` is the event's id, as when an order line references its order."""
    if view.event_time is None:
        return False
    is_snapshot = classify_time_name(view.event_time) == TimeKind.EVENT
    if list(keys) != [view.row_key] or table[keys[0]].uniqueness < 1 or is_snapshot:
        return True
    has_foreign_key = any(table[name].uniqueness < 1 for name in view.entities)
    return not (has_foreign_key or table[keys[0]].primary_key_score >= 0.8)
