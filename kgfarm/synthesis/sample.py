"""The data that a search works on: a sample of the labels in the order of validation, and the tables' columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, hash_rows
from kgfarm.catalog.times.decoding import is_epoch
from kgfarm.catalog.times.frames import find_frame_times, read_frame_time
from kgfarm.features.definitions import Feature, InputColumn, JoinedFeature, get_source_columns, walk_features
from kgfarm.features.executor import select_inputs
from kgfarm.features.key_filters import KeyMatches, find_key_matches, load_matching_rows
from kgfarm.features.sources import MAX_IN_MEMORY_CELLS, TableSource
from kgfarm.features.temporal import Cutoffs
from kgfarm.prepare.data.target import Target, encode_target
from kgfarm.synthesis.key_matching import match_keys
from kgfarm.synthesis.model import SynthesisRequest
from kgfarm.utils.dataframe_validation import validate_column_names, validate_frame
from kglids_ingest.errors import InputError
from kglids_ingest.rdf import Iri
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables.sketch import mix_hashes

MAX_LABEL_ROWS = 12_000
_MIN_LABEL_ROWS = 10
_MIN_SAMPLE_SIZE = 2000
_MAX_SAMPLED_SOURCE_ROWS = 2_000_000
_TRAIN_FRACTION = 0.75
_MAX_SCORED_FEATURES = 30
_MAX_CATEGORY_ROWS = 50_000


@dataclass(frozen=True)
class LabelSample:
    frame: pd.DataFrame
    """The key columns. The first `train_count` rows have earlier cutoffs than the rest, or else other entities."""
    train_count: int
    target: Target
    keys: dict[str, list[CatalogColumn]]
    time_column: str | None
    cutoffs: Cutoffs | None
    all_cutoffs: pd.DatetimeIndex
    reserved_names: frozenset[str]

    @classmethod
    def from_labels(cls, catalog: Catalog, labels: pd.DataFrame, request: SynthesisRequest) -> LabelSample:
        labels = validate_frame(labels)
        [target] = validate_column_names(labels.columns, [request.target])
        time_column = _find_time_column(labels.drop(columns=target), request.time_column)
        is_usable, times, is_unix_time = labels[target].notna().to_numpy(), pd.DatetimeIndex([]), False
        if time_column is not None:
            time, times = read_frame_time(labels, [time_column])
            is_usable, is_unix_time = is_usable & times.notna(), is_epoch(time)
        row_count, value_count = is_usable.sum(), labels[target][is_usable].nunique()
        if row_count < _MIN_LABEL_ROWS or value_count < 2:
            raise InputError(
                f"labels must have at least {_MIN_LABEL_ROWS} rows with a target{' and a cutoff' * bool(time_column)}, "
                f"and two values of {target!r}, got {row_count} rows and {value_count} values."
            )
        keys = match_keys(catalog, labels, request.keys, {target, time_column or target})
        row_indices = np.flatnonzero(is_usable)
        # Ordering by a hash of the key samples whole entities, whose rows share the work of a join.
        hashes = mix_hashes(hash_rows(labels, keys)[row_indices], request.seed % 2**63)
        ticks = times.asi8[row_indices] if time_column else np.zeros(len(row_indices), np.int64)
        is_shuffled = len(row_indices) > MAX_LABEL_ROWS and len(np.unique(hashes)) < MAX_LABEL_ROWS / 30
        selected = np.argsort(mix_hashes(hashes ^ ticks.view(np.uint64)) if is_shuffled else hashes, kind="stable")
        selected = selected[: _choose_sample_size(keys, len(hashes) / len(np.unique(hashes)))]
        selected = selected[np.lexsort((hashes[selected], ticks[selected]))]
        row_indices = row_indices[selected]
        train_count = (
            _find_split(ticks[selected]) or _find_split(hashes[selected]) or int(_TRAIN_FRACTION * len(selected))
        )
        cutoffs = (
            Cutoffs(f"the labels' column {time_column!r}", times[row_indices], is_unix_time) if time_column else None
        )
        sample = labels.take(row_indices).reset_index(drop=True)
        task = "regression" if sample[target].dtype.kind in "iuf" and sample[target].nunique() > 2 else None
        encoded = encode_target(sample[[target]], task, request.seed)  # type: ignore[arg-type]
        return cls(
            sample[list(keys)], train_count, encoded, keys, time_column, cutoffs, times, frozenset(labels.columns)
        )

    def score_features(self, columns: Sequence[pd.Series]) -> tuple[str, float]:
        """Return the name and the value of a metric on the validation rows, for a small boosted model."""
        encoded = (
            column if column.dtype.kind in "iufb" else column.map(column.value_counts())
            for column in columns[:_MAX_SCORED_FEATURES]
        )
        X = np.column_stack([column.to_numpy(float, na_value=np.nan) for column in encoded])
        X = np.where(np.isfinite(X), X, np.nan)
        X[0] = np.nan_to_num(X[0])
        y, count, is_regression = self.target.values, self.train_count, self.target.task == "regression"
        model_class = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
        model = model_class(learning_rate=0.2, max_iter=20, max_leaf_nodes=8, max_bins=32, early_stopping=False)
        model.fit(X[:count], y[:count])
        if is_regression:
            return "r2", float(r2_score(y[count:], model.predict(X[count:])))
        if set(y[:count]) == set(y[count:]) == {0, 1}:
            return "roc_auc", float(roc_auc_score(y[count:], model.decision_function(X[count:])))
        return "accuracy", float(accuracy_score(y[count:], model.predict(X[count:])))


def _find_time_column(labels: pd.DataFrame, time_column: str | None) -> str | None:
    """Without `time_column`, use the labels' only time: ignoring it would let the features see the future."""
    if time_column is not None:
        return validate_column_names(labels.columns, [time_column])[0]
    names = [*time for time in find_frame_times(labels)]
    if len(names) > 1:
        raise InputError(
            f"labels has several time columns: {', '.join(map(repr, names))}. Pass the one at which the features must "
            "be known as time_column."
        )
    return names[0] if names else None


def _find_split(values: np.ndarray) -> int:
    """Return the index near `_TRAIN_FRACTION` at which `values` change, or 0 if there is no such index."""
    boundaries = np.flatnonzero(values[1:] != values[:-1]) + 1
    boundaries = boundaries[(boundaries >= 0.3 * len(values)) & (boundaries <= 0.95 * len(values))]
    return int(min(boundaries, key=lambda index: abs(index - _TRAIN_FRACTION * len(values)), default=0))


def _choose_sample_size(keys: Mapping[str, Sequence[CatalogColumn]], rows_per_entity: float) -> int:
    """Return the number of label rows for whose entities each table has about `_MAX_SAMPLED_SOURCE_ROWS` at most."""
    entity_counts = [
        column.distinct_count * max_row_count / column.row_count
        for column in chain.from_iterable(keys.values())
        for max_row_count in [min(_MAX_SAMPLED_SOURCE_ROWS, MAX_IN_MEMORY_CELLS // len(column.table.columns))]
        if column.row_count > max_row_count
    ]
    size = rows_per_entity * min(entity_counts, default=MAX_LABEL_ROWS)
    return int(min(max(size, _MIN_SAMPLE_SIZE), MAX_LABEL_ROWS))


class SourceCache:
    """Reads each table once. Of a large table, it keeps only the rows that have the keys of the sampled labels."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.tables: dict[str, Iri] = {}
        self._sources: dict[str, TableSource] = {}
        self._filtered_sources: dict[str, tuple[KeyMatches, TableSource]] = {}

    def load_sources(self, features: Sequence[Feature], frame: pd.DataFrame) -> dict[str, TableSource]:
        """Return the sources of `features`, for the rows of `frame`, which must be the same in every call."""
        columns = get_source_columns(features)
        sources = {table: self._load_table(table) for table in columns}
        joined_features = [feature for feature in walk_features(features) if isinstance(feature, JoinedFeature)]
        input_table = select_inputs(map(InputColumn, frame.columns), frame)
        for table, matches in find_key_matches(joined_features, sources, input_table).items():
            sources[table] = self._filter_table(table, matches, input_table)
        return {table: sources[table].select_columns(names) for table, names in columns.items()}

    def read_sample(self, table: str, column: str) -> pa.ChunkedArray:
        source = self._load_table(table).select_columns([column])
        batch = next(iter(source.read_batches(source.read_schema()))) if source.rows is None else source.rows
        return batch[column].take(sample_row_indices(len(batch), _MAX_CATEGORY_ROWS))

    def _load_table(self, table: str) -> TableSource:
        if table not in self._sources:
            iri = self.tables[table]
            source = TableSource.from_catalog(self._catalog, iri, self._catalog[iri].columns)
            self._sources[table] = source.load_if_small()
        return self._sources[table]

    def _filter_table(self, table: str, matches: KeyMatches, input_table: pa.Table) -> TableSource:
        previous_matches, source = self._filtered_sources.get(table, (frozenset(), None))
        if source is None or not matches <= previous_matches:
            source = load_matching_rows(self._sources[table], matches | previous_matches, input_table)
            self._filtered_sources[table] = matches | previous_matches, source
        return source
