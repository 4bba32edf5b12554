"""The prediction target, encoded for steps and trials."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from kgfarm.prepare.data.statistics import compute_mean_and_std, compute_z_scores, find_top_indices
from kgfarm.utils.dataframe_validation import normalize_column_dtype
from kglids_ingest.errors import InputError

Task = Literal["classification", "regression"]
CROSS_FIT_FOLD_COUNT = 5
MAX_INTEGER_CLASSES = 20  # An integer target with more distinct values is a regression target.
MAX_OUTPUTS = 32  # Rarer classes are merged into one, which bounds the cost of every step.


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    values: np.ndarray
    """Class indices, or the z-scores of a regression target."""
    matrix: np.ndarray
    """Centered columns of total variance 1: one per regression output, one for two classes, else one per class."""
    output_names: tuple[str, ...]
    folds: np.ndarray
    """The cross-fitting fold of each row."""
    seed: int
    std: float
    """The standard deviation of a regression target."""
    original_series: pd.Series
    """The column before encoding. `take_rows` does not subset it."""
    groups: np.ndarray | None
    """The group index of each row, if the caller passed groups."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def problem_type(self) -> str:
        if self.task == "regression":
            return "regression"
        return "binary" if len(self.output_names) == 1 else "multiclass"

    def take_rows(self, indices: np.ndarray) -> Target:
        matrix, groups = self.matrix[indices], None if self.groups is None else self.groups[indices]
        matrix = matrix - matrix.mean(0)
        return replace(self, values=self.values[indices], matrix=matrix, folds=self.folds[indices], groups=groups)

    def make_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def to_target_frame(y: Any, row_count: int, parameter_name: str = "y") -> pd.DataFrame:
    """Return `y` as a frame that aligns by position with the `row_count` rows of X."""
    try:
        frame = pd.DataFrame(y if isinstance(y, pd.Series | pd.DataFrame | list) else np.asarray(y))
    except ValueError as error:
        raise InputError(f"{parameter_name} must contain one value per row of X, such as df['label'].") from error
    if len(frame) != row_count:
        raise InputError(f"X has {row_count} rows but {parameter_name} has {len(frame)}. Pass one value per row.")
    return frame.reset_index(drop=True)


def validate_target(y: pd.DataFrame) -> tuple[str, list[pd.Series]]:
    """Return the name and the normalized columns of `y`. Raise if a value is missing or infinite."""
    columns = [normalize_column_dtype(column) for _, column in y.items()]
    name = y.columns[0] if isinstance(y.columns[0], str) else "target"
    if null_count := sum(int((column.isna() | column.isin([np.inf, -np.inf])).sum()) for column in columns):
        raise InputError(f"The target {name!r} is missing or infinite in {null_count} rows. Drop those rows first.")
    return name, columns


def encode_target(y: pd.DataFrame, task: Task | None = None, seed: int = 0, groups: Any = None) -> Target:
    """Encode `y`. Rows in the same one of `groups` get the same fold, so cross-fitting cannot leak within a group."""
    name, columns = validate_target(y)
    is_numeric = all(column.dtype.kind in "iufb" for column in columns)
    if len(columns) > 1:
        task = "regression"
    task = task or ("regression" if is_numeric and _is_continuous(columns[0]) else "classification")
    if task == "regression":
        if not is_numeric:
            raise InputError(f"The target {name!r} is not numeric. Convert it, or use a classifier.")
        matrix = np.array([column.to_numpy(np.float64) for column in columns]).T
        matrix, std = compute_z_scores(matrix), float(compute_mean_and_std(matrix)[1][0])
        values, output_names = matrix[:, 0], [name] if len(columns) == 1 else list(map(str, y.columns))
    else:
        (values, classes), std = pd.factorize(columns[0], sort=True), 1.0
        counts = np.bincount(values)
        class_indices = np.sort(find_top_indices(counts, MAX_OUTPUTS)) if len(classes) != 2 else np.array([1])
        # Rare classes are upweighted, as they are in any macro-averaged score.
        matrix = (values[:, None] == class_indices) / counts[class_indices] ** 0.25
        matrix, output_names = matrix - matrix.mean(0), [f"{name}={label}" for label in classes[class_indices]]
    matrix = matrix / (np.sqrt(matrix.var(0).sum()) or 1)
    group_indices = np.arange(len(y)) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    folds = np.random.default_rng(seed).permutation(group_indices.max() + 1)[group_indices] % CROSS_FIT_FOLD_COUNT
    groups = None if groups is None else group_indices
    return Target(name, task, values, matrix, tuple(output_names), folds, seed, std, columns[0], groups)


def _is_continuous(column: pd.Series) -> bool:
    values = np.unique(column.to_numpy(np.float64))
    is_integer = bool((values == np.round(values)).all())
    return len(values) > 2 and not (is_integer and len(values) <= min(MAX_INTEGER_CLASSES, len(column) / 2))
