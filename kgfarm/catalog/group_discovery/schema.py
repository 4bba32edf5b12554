"""The column types and ranges of a possible member, and how those of several members unify."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kglids_ingest.tables.types.arrow import EXACT_FLOAT
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, TEXT_TYPES, LogicalType

_AWARE_DATE = "aware date"
_COMPATIBLE_TYPES = (NUMERIC_TYPES | TEXT_TYPES, NUMERIC_TYPES | {LogicalType.BOOLEAN})


class ColumnSummary(NamedTuple):
    """The fields of a column in `ColumnStore`."""

    name: str
    type: str
    missing: int
    distinct: int
    min: int | None
    max: int | None
    lower: float | None
    upper: float | None
    is_aware: bool


def collect_types(columns: Iterable[ColumnSummary]) -> set[tuple[str, str]]:
    """Return the name and type of each of `columns` that has a value."""
    return {(column.name, _AWARE_DATE if column.is_aware else column.type) for column in columns if column.distinct}


def are_types_compatible(types: Iterable[tuple[str, str]]) -> bool:
    """Return whether each column can store all of its `types`, a result of `collect_types`, without loss."""
    types_by_name: dict[str, set[str]] = {}
    for name, dtype in types:
        types_by_name.setdefault(name, set()).add(dtype)
    return all(
        len(dtypes) == 1 or any(dtypes <= compatible for compatible in _COMPATIBLE_TYPES)
        for dtypes in types_by_name.values()
    )


def unify_types(columns: Sequence[ColumnSummary]) -> LogicalType:
    """Return the type of the concatenation of `columns`. Among text types, that with the most values wins."""
    weights = Counter[LogicalType]()
    for column in [column for column in columns if column.distinct] or columns[:1]:
        weights[LogicalType(column.type)] += column.distinct
    if text_types := [dtype for dtype, _ in weights.most_common() if dtype in TEXT_TYPES]:
        return text_types[0]
    if LogicalType.FLOAT in weights:
        has_large_integers = any(max(-(column.min or 0), column.max or 0) > EXACT_FLOAT for column in columns)
        return LogicalType.STRING if has_large_integers else LogicalType.FLOAT
    return LogicalType.INT if LogicalType.INT in weights else next(iter(weights))
