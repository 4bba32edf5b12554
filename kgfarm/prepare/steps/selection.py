"""Steps that remove or weight columns."""

import numpy as np

from kgfarm.prepare.data import column_table
from kgfarm.prepare.data.column_table import ALL_TYPES, ColumnTable, NamedColumns, split_matrix, to_matrix
from kgfarm.prepare.data.statistics import find_top_indices
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.data.validation import FRACTION, NUMBER, POSITIVE_COUNT
from kgfarm.prepare.scoring.tree_importance import compute_tree_importance
from kgfarm.prepare.steps.base import ColumnLabels, Step


class SetAside(Step):
    """Remove the columns that `columns` names. Frames passed to `transform` need not contain them."""

    default_types = ()
    extra_types = ALL_TYPES

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return []

    def get_required_columns(self) -> list[str]:
        return []


class Select(Step):
    """Retain the columns with the highest importance in boosted trees.

    Parameters
    ----------
    share : float, default=0.99
        Fraction of the total importance that the retained columns must reach.
    count : int, optional
        Maximum number of columns to retain.
    """

    requires_target = True
    parameter_constraints = frozendict(share=FRACTION, count=POSITIVE_COUNT.allow_none())

    def __init__(self, columns: ColumnLabels = None, share: float = 0.99, count: int | None = None) -> None:
        self.columns = columns
        self.share = share
        self.count = count

    def fit_columns(self, table: ColumnTable, target: Target) -> None:
        importance = compute_tree_importance(column_table.to_filled_matrix(table), target)
        order = find_top_indices(importance, self.count or len(importance))
        selected_count = np.searchsorted(np.cumsum(importance[order]), self.share - 1e-9) + 1
        self.selected_columns_ = [self.inputs_[index] for index in np.sort(order[:selected_count])]

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return [(name, table[name]) for name in self.selected_columns_]


class Weights(Step):
    """Scale each column by its importance, so that distances between rows follow the target.

    Parameters
    ----------
    power : float, default=0.5
        Exponent applied to the importance.
    """

    requires_target = True
    parameter_constraints = frozendict(power=NUMBER)

    def __init__(self, columns: ColumnLabels = None, power: float = 0.5) -> None:
        self.columns = columns
        self.power = power

    def fit_columns(self, table: ColumnTable, target: Target) -> None:
        values = column_table.to_filled_matrix(table)
        importance = compute_tree_importance(values, target) + 0.01 / len(table)
        min_stds = [0.3 if column.is_indicator else 0.05 for column in table.values()]
        self.weights_ = (importance / importance.max()) ** self.power / np.maximum(values.std(0), min_stds)

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return split_matrix(table, to_matrix(table) * self.weights_)


class Rescale(Step):
    """Multiply the columns by a constant.

    Parameters
    ----------
    factor : float, default=1.0
        The multiplier. For a penalized linear model, a larger factor is equivalent to a weaker penalty.
    """

    parameter_constraints = frozendict(factor=NUMBER)

    def __init__(self, columns: ColumnLabels = None, factor: float = 1.0) -> None:
        self.columns = columns
        self.factor = factor

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return split_matrix(table, to_matrix(table) * self.factor)
