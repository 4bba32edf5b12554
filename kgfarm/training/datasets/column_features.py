"""Feature vectors of columns for the recommenders. They depend on values only, not on names or positions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import copysign, log1p
from typing import Any

import numpy as np

from kgfarm.graph import Graph
from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.column.model import embed_samples
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.identifiers import make_label
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import ColumnProfile, LogicalType

MAX_PROFILE_ROWS = 2000
"""A caller's frame is profiled from a sample of this many rows, so counts are capped here for every table."""


def _compute_profile_features(column: ColumnProfile) -> dict[str, float]:
    """Return the features of `column` by name. Stored models depend on their order."""
    non_null_count = min(column.row_count - column.null_count, MAX_PROFILE_ROWS)
    is_numeric, is_integer = column.median is not None, column.type == LogicalType.INT
    minimum, maximum = (column.min, column.max) if is_numeric else (0, 0)
    lower_quartile, median, upper_quartile = column.quartiles or (0, 0, 0)
    value_range, skewness, true_ratio = (maximum - minimum) or 1, column.skewness or 0, column.true_ratio or 0
    return {
        "is_numeric": is_numeric,
        "is_integer": is_integer,
        "is_boolean": column.type == LogicalType.BOOLEAN,
        "is_date": column.type == LogicalType.DATE,
        "is_named_entity": column.type == LogicalType.NAMED_ENTITY,
        "is_free_text": column.type == LogicalType.NATURAL_LANGUAGE_TEXT,
        "is_identifier": column.is_identifier,
        "is_categorical": column.is_categorical,
        "null_fraction": column.null_count / max(column.row_count, 1),
        "has_nulls": column.null_count > 0,
        "log_distinct_count": log1p(min(column.distinct_count, MAX_PROFILE_ROWS / 2)),
        "distinct_fraction": min(column.distinct_count / max(non_null_count, 1), 1),
        "log_skewness": copysign(log1p(abs(skewness)), skewness),
        "sign_of_minimum": float(np.sign(minimum)),
        "log_magnitude": log1p(max(-minimum, maximum)),
        "log_std": log1p(column.std or 0),
        "relative_median": (median - minimum) / value_range,
        "relative_iqr": (upper_quartile - lower_quartile) / value_range,
        "log_max_deviation": log1p(max(maximum - median, median - minimum) / (column.std or 1)),
        "integer_density": column.distinct_count / (value_range + 1) if is_integer else 0,
        "minority_fraction": min(true_ratio, 1 - true_ratio),
        "log_mean_length": log1p(column.mean_length or 0),
    }


PROFILE_FEATURES = tuple(_compute_profile_features(ColumnProfile("", LogicalType.STRING, 0, 0, 0)))
_AVERAGED_FEATURES = (
    *("is_numeric", "is_integer", "is_categorical", "null_fraction", "has_nulls"),
    *("log_distinct_count", "log_skewness", "log_magnitude", "relative_iqr", "log_max_deviation"),
)


def get_feature(features: np.ndarray, name: str) -> np.ndarray:
    """Return the column `name` of `features`, whose rows start with `PROFILE_FEATURES`."""
    return features[:, PROFILE_FEATURES.index(name)]


@dataclass(frozen=True)
class TableFeatures:
    """The profiles and embeddings of one table's columns, and the features computed from them."""

    columns: Sequence[ColumnProfile]
    vectors: np.ndarray

    @classmethod
    def from_profiles(cls, profiles: Sequence[ColumnProfile]) -> TableFeatures:
        """Embed the samples of a frame's `profiles`, which need no embeddings of their own."""
        return cls(profiles, embed_samples([profile.sample for profile in profiles if profile.sample is not None]))

    @cached_property
    def profile_features(self) -> np.ndarray:
        """A row of `PROFILE_FEATURES` for each column."""
        rows = [list(_compute_profile_features(column).values()) for column in self.columns]
        return np.nan_to_num(np.array(rows, np.float64)).clip(-50, 50).astype(np.float32)

    @cached_property
    def summary_features(self) -> np.ndarray:
        """The table-level features: means over the columns, the table's shape, and the range of the numeric scales."""
        features = self.profile_features
        means = features[:, [PROFILE_FEATURES.index(name) for name in _AVERAGED_FEATURES]].mean(0, np.float64)
        log_shape = log1p(min(self.columns[0].row_count, MAX_PROFILE_ROWS)), log1p(len(self.columns))
        log_stds = get_feature(features, "log_std")[get_feature(features, "is_numeric") > 0]
        return np.array([*means, *log_shape, np.ptp(log_stds) if len(log_stds) else 0], np.float32)

    @cached_property
    def features(self) -> np.ndarray:
        """A row for each column: its profile features, the table's summary features, and its embedding."""
        return np.hstack([self.profile_features, np.tile(self.summary_features, (len(self.columns), 1)), self.vectors])

    @cached_property
    def header_hash(self) -> str:
        """Equal for copies, samples and splits of a table, which must be held out together."""
        names = {make_label(column.name) for column in self.columns}
        return make_fingerprint(sorted(name for name in names if not name.startswith("unnamed")))


@dataclass(frozen=True)
class StoredTableFeatures(TableFeatures):
    """The features of an ingested table."""

    iri: Iri
    value_hash: str

    @cached_property
    def index_by_iri(self) -> dict[Iri, int]:
        return {self.iri / name: index for name, index in self.index_by_name.items()}

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}


def load_table_features(graph: Graph, tables: Iterable[Iri]) -> dict[Iri, StoredTableFeatures]:
    """Return the features of `tables`. Omit those embedded by another encoder, until an ingest embeds them again."""
    cache: dict[Iri, StoredTableFeatures | None] = graph.revision_cache.setdefault(load_table_features, {})
    tables = sorted(set(tables))
    if uncached_tables := [table for table in tables if table not in cache]:
        rows_by_table = defaultdict(list)
        for row in sorted(graph.select_rows("training_profiles", table=uncached_tables), key=lambda row: row.name):
            if row.encoder == COLR_VERSION:
                rows_by_table[row.table].append(row)
        loaded = dict.fromkeys(uncached_tables)
        for table, rows in rows_by_table.items():
            vectors = decode_vectors(row.embedding for row in rows)
            loaded[table] = StoredTableFeatures(list(map(_to_profile, rows)), vectors, table, rows[0].value_hash)
        cache |= loaded
    return {table: features for table in tables if (features := cache[table])}


def _to_profile(row: Any) -> ColumnProfile:
    """Convert a row of the query `training_profiles`."""
    shared_fields = ("is_identifier", "is_categorical", "min", "max", "std", "skewness", "true_ratio", "mean_length")
    return ColumnProfile(
        *(row.name, LogicalType(row.type), row.rows, row.missing, row.distinct),
        quartiles=None if row.median is None else (row.lower, row.median, row.upper),
        **{name: getattr(row, name) for name in shared_fields},
    )
