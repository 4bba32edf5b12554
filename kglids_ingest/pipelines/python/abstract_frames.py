"""Abstract frames, series and arrays: the origins of their columns and rows, and the operations applied to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kglids_ingest.pipelines.lineage import ColumnOrigin, OperationUse, RowLineage, TransformerFit
from kglids_ingest.pipelines.python.abstract_objects import LibraryRef
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ImplicitName, OneHotName, Value, Vector

_MAX_COLUMNS = 20_000
_NUMERIC_DTYPES = ("int64", "float64")
_DTYPES_BY_PREFIX = {
    **dict.fromkeys(["int", "uint", "signed"], ("int64",)),
    **dict.fromkeys(["float", "double"], ("float64",)),
    **dict.fromkeys(["o", "str"], ("object",)),
    "num": _NUMERIC_DTYPES,
    "bool": ("bool",),
    "categor": ("category",),
    "date": ("datetime64[ns]",),
    "time": ("timedelta64[ns]",),
}


def resolve_dtypes(alias: Value) -> tuple[str, ...]:
    """Return the dtypes that an `alias` such as `"O"`, `float` or `np.number` denotes, or none if it is unknown."""
    name = alias.name.rpartition(".")[2] if isinstance(alias, LibraryRef) else alias
    if not isinstance(name, str):
        return ()
    return next((dtypes for prefix, dtypes in _DTYPES_BY_PREFIX.items() if name.lower().startswith(prefix)), ())


class RowEstimate(float):
    """A number computed from a row count that filters and splits may since have changed.

    It is accurate enough to decide a condition on a null fraction, but is never recorded as an argument.
    """


class AbstractColumn(NamedTuple):
    name: Value = UNKNOWN
    origins: frozenset[ColumnOrigin] = frozenset()
    dtype: str | None = None
    null_count: int | None = None
    distinct_count: int | None = None
    is_variadic: bool = False
    """It represents any number of columns, so the positions after it are unknown."""
    is_certain: bool = True
    """False if a selection that could not be evaluated may have dropped it."""
    is_combined: bool = False
    """It is computed from several columns, and is identical to none of them."""
    is_lagged: bool = False
    """Its values come from other rows."""
    tag: str = ""
    """The last step, if a later step can complete an idiom: minus_mean, zscore, outlier, isnull, equals."""
    uses: frozenset[OperationUse] = frozenset()
    """The operations applied to it, which are recorded once it is stored."""
    fits: frozenset[TransformerFit] = frozenset()
    parsed_column: AbstractColumn | None = None
    """If its null marker is "?", the column that results from parsing the markers as nulls."""

    def parse_null_markers(self, infer_dtype: bool = False) -> AbstractColumn:
        if not (parsed := self.parsed_column):
            return self
        column = self._replace(null_count=parsed.null_count, distinct_count=parsed.distinct_count, parsed_column=None)
        return column._replace(dtype=parsed.dtype) if infer_dtype else column

    def add_uses(self, uses: frozenset[OperationUse]) -> AbstractColumn:
        return self._replace(uses=self.uses | uses)

    def add_fits(self, fits: frozenset[TransformerFit]) -> AbstractColumn:
        return self._replace(fits=self.fits | fits)

    @property
    def identity(self) -> frozenset[ColumnOrigin]:
        """The source column that it is a version of, in each of the tables that its rows come from."""
        return self.origins if self.is_certain and not self.is_combined else frozenset()

    @property
    def is_exact(self) -> bool:
        """Whether it represents exactly one column."""
        return self.is_certain and not self.is_variadic

    @property
    def is_numeric(self) -> bool:
        return self.dtype in _NUMERIC_DTYPES

    @property
    def is_text(self) -> bool:
        return self.dtype in ("object", "category")

    @property
    def is_anonymous_block(self) -> bool:
        return self.is_variadic and self.name is UNKNOWN

    @property
    def label(self) -> Value:
        """Its name as an item of `df.columns`."""
        if not self.is_certain:
            return UNKNOWN
        return ImplicitName(self.name) if type(self.name) is str else self.name


UNKNOWN_COLUMNS = AbstractColumn(is_variadic=True)


def combine_columns(columns: Sequence[AbstractColumn], **fields: Any) -> AbstractColumn:
    """Return a column that is computed from `columns` and has their merged lineage, overridden by `fields`."""
    first = columns[0]
    sources = [column for column in columns if column.is_certain] or columns
    return AbstractColumn(
        first.name,
        frozenset().union(*(column.origins for column in sources)),
        null_count=max(column.null_count or 0 for column in columns) or first.null_count,
        is_certain=sources[0].is_certain,
        is_combined=any(column.is_combined or column.origins != first.origins for column in columns),
        is_lagged=any(column.is_lagged for column in columns),
        uses=frozenset().union(*(column.uses for column in columns)),
        fits=frozenset().union(*(column.fits for column in columns)),
    )._replace(**fields)


@dataclass(eq=False, slots=True)
class AbstractFrame:
    """Mutable, and shared between variables as the real frame is, so an in-place change reaches every alias."""

    columns: list[AbstractColumn]
    rows: RowLineage
    kind: str = "frame"
    """frame, series, matrix, vector (a one-dimensional array), row, or cell (one value of a series)."""
    length: int | None = None
    index: tuple[AbstractColumn, ...] = ()
    is_explicit: bool = False
    """The current expression selected these columns by name."""
    is_filtered: bool = False
    """The current expression selected a subset of the rows."""
    outlier_origins: frozenset[ColumnOrigin] = frozenset()
    """The columns whose outliers determined that subset."""
    is_stored: bool = False
    parent: AbstractFrame | None = None
    """The frame that an in-place change to this series propagates to."""

    def with_columns(
        self, columns: Iterable[AbstractColumn], kind: str | None = None, is_explicit: bool | None = None
    ) -> AbstractFrame:
        is_explicit = self.is_explicit if is_explicit is None else is_explicit
        columns = list(columns)
        if len(columns) > _MAX_COLUMNS:
            columns = [UNKNOWN_COLUMNS]
        kind = kind or self.kind
        return AbstractFrame(columns, self.rows, kind, self.length, self.index, is_explicit, self.is_filtered)

    def copy(self, kind: str | None = None) -> AbstractFrame:
        return self.with_columns(self.columns, kind)

    def with_fields(self, kind: str | None = None, **fields: Any) -> AbstractFrame:
        """Return a copy in which every column has the given `fields`."""
        return self.with_columns((column._replace(**fields) for column in self.columns), kind)

    def with_new_values(self, kind: str | None = None, **fields: Any) -> AbstractFrame:
        """Like `with_fields`, but also reset the distinct count and the tag, as the cell values have changed."""
        return self.with_fields(kind, distinct_count=None, tag="", **fields)

    def mark_columns_uncertain(self) -> AbstractFrame:
        """Return an unknown subset of the columns."""
        return self.with_columns((column._replace(is_certain=False) for column in self.columns), is_explicit=False)

    def exclude_positions(self, positions: Iterable[int | None]) -> list[AbstractColumn]:
        excluded = set(positions)
        return [column for position, column in enumerate(self.columns) if position not in excluded]

    def to_array(self) -> AbstractFrame:
        return self.copy("vector" if self.is_1d else "matrix")

    @property
    def labels(self) -> Vector:
        return Vector(column.label for column in self.columns)

    @property
    def row_count(self) -> Value:
        return UNKNOWN if self.length is None or self.is_filtered else RowEstimate(self.length)

    @property
    def is_1d(self) -> bool:
        return self.kind in ("series", "vector", "cell")

    @property
    def is_array(self) -> bool:
        return self.kind in ("matrix", "vector")

    @property
    def is_exact(self) -> bool:
        return all(column.is_exact for column in self.columns)

    @property
    def origins(self) -> frozenset[ColumnOrigin]:
        return frozenset().union(*(column.origins for column in self.columns if column.is_certain))

    @property
    def fits(self) -> frozenset[TransformerFit]:
        return frozenset().union(*(column.fits for column in self.columns))

    def find_column(self, label: Value) -> int | None:
        """Return the position of the column named `label`, or else of the only one-hot column that can match it."""
        if label is UNKNOWN:
            return None
        for position, column in enumerate(self.columns):
            if column.name == label:
                return position
        if isinstance(label, str):
            # Copies of a table can differ in the whitespace around their column names.
            for position, column in enumerate(self.columns):
                if type(column.name) is str and column.name.strip() == label.strip():
                    return position
        prefix_lengths = {
            position: len(column.name.prefix)
            for position, column in enumerate(self.columns)
            if type(column.name) is OneHotName and column.is_certain and str(label)[:-1].startswith(column.name.prefix)
        }
        longest = max(prefix_lengths.values(), default=0)
        if not longest and any(column.is_anonymous_block for column in self.columns):
            return None
        matches = [position for position, length in prefix_lengths.items() if length == longest]
        return matches[0] if len({self.columns[position].origins for position in matches}) == 1 else None


@dataclass(frozen=True, eq=False)
class GroupedFrame:
    """A frame or series after `groupby`, or after a window method such as `rolling`."""

    frame: AbstractFrame
    keys: Value
    is_window: bool = False
    as_index: bool = True


def is_frame(value: Value, *kinds: str) -> bool:
    """Return whether `value` is an `AbstractFrame` of one of `kinds`."""
    return type(value) is AbstractFrame and value.kind in kinds
