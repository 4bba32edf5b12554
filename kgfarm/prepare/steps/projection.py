"""Steps that project scaled columns onto the directions in which the target varies."""

import numpy as np

from kgfarm.prepare.data.column_table import ColumnTable, NamedColumns, split_matrix, to_filled_matrix
from kgfarm.prepare.data.statistics import find_top_indices
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.data.validation import BOOLEAN, POSITIVE_COUNT
from kgfarm.prepare.scoring import tree_importance
from kgfarm.prepare.scoring.metric_learning import compute_kernel, learn_projection, sample_prototype_indices
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kgfarm.utils.linalg import cross_fit_ridge

BATCH_SIZE = 10_000


class ProjectionStep(Step):
    retains_inputs = True
    requires_target = True
    matrix_: np.ndarray
    names_: list[str]

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return split_matrix(self.names_, self._center_columns(table) @ self.matrix_)

    def _center_columns(self, table: ColumnTable) -> np.ndarray:
        return to_filled_matrix(table, self.selected_columns_) - self.center_

    def _fit_center(self, table: ColumnTable, column_indices: np.ndarray) -> np.ndarray:
        """Select the inputs at `column_indices`, and return them centered."""
        self.selected_columns_ = [self.inputs_[index] for index in column_indices]
        self.center_ = to_filled_matrix(table, self.selected_columns_).mean(0)
        return self._center_columns(table)

    def _fit_projection(
        self, table: ColumnTable, target: Target, rotate: bool, force_update: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        values = to_filled_matrix(table)
        importance = tree_importance.compute_tree_importance(values, target, tree_count=8)
        importance += 0.02 * np.maximum(tree_importance.compute_marginal_importance(values, target), 0)
        indices = np.sort(find_top_indices(importance, 80))
        values = self._fit_center(table, indices)
        initial_weights = (importance[indices] + 0.2 / len(indices)) ** 0.4 / np.maximum(values.std(0), 0.4)
        return values, learn_projection(values, target, initial_weights, rotate, force_update)


class LinearScore(ProjectionStep):
    """Add the cross-fitted prediction of a ridge regression on the scaled columns, one per class."""

    def fit_columns(self, table: ColumnTable, target: Target) -> NamedColumns:
        values = self._fit_center(table, tree_importance.select_important_indices(to_filled_matrix(table), target, 300))
        self.matrix_, predictions = cross_fit_ridge(values, target.matrix, target.folds, (300.0, 30.0, 3.0, 0.3))
        self.names_ = [f"linear score for {name}" for name in target.output_names]
        return split_matrix(self.names_, predictions)


class Projection(ProjectionStep):
    """Add the linear combinations of the scaled columns along which the target varies most, scaled by importance.

    Parameters
    ----------
    count : int, default=6
        Maximum number of combinations.
    replace : bool, default=False
        Whether the combinations replace the columns.
    """

    parameter_constraints = frozendict(count=POSITIVE_COUNT, replace=BOOLEAN)

    def __init__(self, columns: ColumnLabels = None, count: int = 6, replace: bool = False) -> None:
        self.columns = columns
        self.count = count
        self.replace = replace

    @property
    def retains_inputs(self) -> bool:  # type: ignore[override]
        return not self.replace

    def fit_columns(self, table: ColumnTable, target: Target) -> None:
        values, matrix = self._fit_projection(table, target, rotate=True, force_update=not self.replace)
        variances = (values @ matrix).var(0)
        indices = find_top_indices(variances, int(np.clip((variances > 0.002).sum(), 1, self.count)))
        self.matrix_ = matrix[:, indices] * np.sign(matrix[np.abs(matrix).argmax(0), np.arange(len(matrix))][indices])
        self.names_ = []
        for number, weights in enumerate(self.matrix_.T * values.std(0), 1):
            top_columns = " and ".join(self.selected_columns_[index] for index in find_top_indices(np.abs(weights), 2))
            self.names_.append(f"projection {number} (mostly {top_columns})")


class SimilarRows(ProjectionStep):
    """Add the cross-fitted prediction of a kernel ridge regression under a learned metric, one per class.

    Parameters
    ----------
    rotate : bool, default=True
        Whether the metric may combine the scaled columns, instead of only weighting them.
    prototypes : int, default=512
        Maximum number of training rows in the kernel. The fitted step stores these rows, projected.
    """

    parameter_constraints = frozendict(rotate=BOOLEAN, prototypes=POSITIVE_COUNT)

    def __init__(self, columns: ColumnLabels = None, rotate: bool = True, prototypes: int = 512) -> None:
        self.columns = columns
        self.rotate = rotate
        self.prototypes = prototypes

    def fit_columns(self, table: ColumnTable, target: Target) -> NamedColumns:
        values, self.matrix_ = self._fit_projection(table, target, self.rotate)
        points = values @ self.matrix_
        self.prototypes_ = points[sample_prototype_indices(target, min(self.prototypes, max(len(points) // 4, 300)))]
        gram = compute_kernel(self.prototypes_, self.prototypes_)
        whitening = np.linalg.inv(np.linalg.cholesky(gram + 1e-6 * np.eye(len(gram)))).T
        features = compute_kernel(points, self.prototypes_) @ whitening
        center = features.mean(0)
        weights, predictions = cross_fit_ridge(features - center, target.matrix, target.folds, (1.0, 0.1, 0.01, 0.001))
        self.weights_, self.offset_ = whitening @ weights, center @ weights
        self.names_ = [f"{name} of similar rows" for name in target.output_names]
        return split_matrix(self.names_, predictions)

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        points = self._center_columns(table) @ self.matrix_
        batches = np.array_split(points, len(points) // BATCH_SIZE + 1)
        scores = [compute_kernel(batch, self.prototypes_) @ self.weights_ for batch in batches]
        return split_matrix(self.names_, np.vstack(scores) - self.offset_)
