"""A table's meta-features: statistics by column name, and landmarker errors. Runs and models store their names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from kgfarm.operators.landmarkers import evaluate_landmarkers
from kgfarm.operators.preprocessing import split_train_test, to_float_array
from kgfarm.utils.dataframe_validation import normalize_dtypes, validate_and_sample_frame
from kglids_ingest.errors import InputError
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables import type_frame

META_FEATURE_VERSION = "1"
"""Increment it when a feature changes. Stored runs then get new features, and stored models are rejected."""
FEATURE_KINDS = ("level", "probes", "statistics")
"""The landmarkers' estimate of the test score, their errors, and the column statistics."""
MAX_ROWS = 8192
_MAX_LANDMARKER_COLUMNS = 128
_MAX_SUMMARIZED_COLUMNS = 24
_MAX_CORRELATED_COLUMNS = 12
_QUANTILES = {"min": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "max": 1}

type MetaFeatures = dict[str, dict[str, float]]
"""Values by name, for each of `FEATURE_KINDS`."""


def compute_meta_features(
    df: pd.DataFrame, target: str | None, use_landmarkers: bool, is_classification: bool
) -> MetaFeatures:
    """Return the meta-features of `df`. The column `target` is always summarized, and landmarkers predict it."""
    frame, row_count = validate_and_sample_frame(df, lambda row_count: sample_row_indices(row_count, MAX_ROWS))
    shape = {"rows": row_count, "columns": frame.shape[1]}
    frame = frame[sorted(frame.columns, key=lambda name: (name != target, name))[:_MAX_LANDMARKER_COLUMNS]]
    frame = normalize_dtypes(type_frame(frame) if any(dtype.kind in "OUS" for dtype in frame.dtypes) else frame)
    with np.errstate(all="ignore"):  # Values that overflow are dropped below.
        features = {"statistics": {**shape, **dict(_iterate_statistics(frame, row_count))}}
        if use_landmarkers and target is not None:
            with suppress(InputError):  # Without that column or enough rows, only the statistics are available.
                is_classification = is_classification or (target in frame and frame[target].dtype.kind in "Ob")
                split = split_train_test(frame, target, is_classification)
                score, errors = evaluate_landmarkers(split, is_classification)
                features |= {"level": {"accuracy" if is_classification else "rmse": score}, "probes": errors}
    return {
        kind: {name: float(value) for name, value in features.get(kind, {}).items() if np.isfinite(value)}
        for kind in FEATURE_KINDS
    }


def _iterate_statistics(sample: pd.DataFrame, row_count: int) -> Iterator[tuple[str, float]]:
    centered: dict[str, np.ndarray] = {}
    sample_size = max(len(sample), 1)
    for name, column in sample.iloc[:, :_MAX_SUMMARIZED_COLUMNS].items():
        if column.dtype.kind == "O":
            counts = column.value_counts().to_numpy()
            statistics = {"distinct": len(counts), "top share": counts.max(initial=0) / sample_size}
            non_null_count = counts.sum()
        else:
            values = to_float_array(column)
            sorted_values = np.sort(values[~np.isnan(values)])
            statistics, non_null_count = _summarize_values(sorted_values, row_count / sample_size), len(sorted_values)
            if 0 < statistics.get("std", 0) < np.inf and len(centered) < _MAX_CORRELATED_COLUMNS:
                centered[name] = np.nan_to_num(values - statistics["mean"])
        statistics["missing share"] = 1 - non_null_count / sample_size
        yield from ((f"{statistic} of {name}", value) for statistic, value in statistics.items())
    if len(centered) > 1:
        names, matrix = list(centered), np.array(list(centered.values()))
        correlations = np.corrcoef(matrix)
        for first, second in zip(*np.triu_indices(len(names), 1), strict=True):
            yield f"correlation of {names[first]} and {names[second]}", correlations[first, second]
        residual_stds = np.linalg.inv(correlations + 1e-9 * np.eye(len(names))).diagonal() ** -0.5 * matrix.std(1)
        yield from ((f"unexplained std of {name}", std) for name, std in zip(names, residual_stds, strict=True))


def _summarize_values(sorted_values: np.ndarray, sample_weight: float) -> dict[str, float]:
    if not len(sorted_values):
        return {}
    quantiles = np.interp([*_QUANTILES.values()], np.linspace(0, 1, len(sorted_values)), sorted_values)
    moments = {"mean": sorted_values.mean(), "std": sorted_values.std(), "sum": sorted_values.sum() * sample_weight}
    distinct_count = 1 + np.count_nonzero(np.diff(sorted_values))
    return {**moments, **dict(zip(_QUANTILES, quantiles, strict=True)), "distinct": distinct_count}


def find_common_feature_names(tables: Sequence[MetaFeatures]) -> dict[str, list[str]]:
    """Return, for each kind, the names of the features that at least half of the `tables` have."""
    counts = {kind: Counter(name for table in tables for name in table[kind]) for kind in FEATURE_KINDS}
    return {kind: sorted(name for name, count in counts[kind].items() if 2 * count >= len(tables)) for kind in counts}


def to_feature_matrices(tables: Sequence[MetaFeatures], names_by_kind: dict[str, list[str]]) -> dict[str, np.ndarray]:
    """Return a matrix for each kind, with a row for each of `tables` and NaN for a missing feature."""
    return {
        kind: np.array([[table[kind].get(name, np.nan) for name in names] for table in tables])
        for kind, names in names_by_kind.items()
    }
