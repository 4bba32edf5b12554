"""A sequence of steps as one transformer."""

from collections.abc import Sequence
from typing import Any, get_args

import pandas as pd
from sklearn.base import clone

from kgfarm.prepare.data.column_table import ColumnArray, ColumnTable
from kgfarm.prepare.data.target import Target, Task, encode_target, to_target_frame
from kgfarm.prepare.data.validation import COUNT, ParameterConstraint, validate_parameters
from kgfarm.prepare.steps import Drop, FillNa, Step
from kgfarm.prepare.steps.imputation import merge_imputed_values
from kglids_ingest.errors import InputError

_STEPS = ParameterConstraint(
    "a list of steps such as [steps.FillNa()] (steps.Declared wraps any other transformer)",
    lambda value: isinstance(value, Sequence) and all(isinstance(step, Step) for step in value),
)
_TASK = ParameterConstraint(" or ".join(map(repr, get_args(Task))), lambda value: value in get_args(Task))


class Plan(Step):
    """Apply steps in order, like a pipeline that converts the frame and the target only once.

    Parameters
    ----------
    steps : list of Step
        Steps to clone and fit. `Drop` is not allowed, since a plan retains every row.
    task : {"classification", "regression"}, optional
        How every step interprets `y`. By default, it is inferred from `y`.
    random_state : int, default=0
        Seed for the sampling and cross-fitting of the steps that use `y`.
    """

    columns = None  # The steps select their columns, so all are converted.
    parameter_constraints = frozendict(steps=_STEPS, task=_TASK.allow_none(), random_state=COUNT.allow_none())

    def __init__(self, steps: Sequence[Step] = (), task: Task | None = None, random_state: int = 0) -> None:
        self.steps = steps
        self.task = task
        self.random_state = random_state

    def fit_table(self, table: ColumnTable, target: Target | None) -> ColumnTable:
        if any(isinstance(step, Drop) for step in self.steps):
            raise InputError("A plan retains every row, so it cannot contain 'drop'. Apply that first, with clean.")
        self.steps_ = [clone(step) for step in self.steps]
        result = table
        for step in self.steps_:
            result = step.fit_table(result, target)
        required_names = {*step.get_required_columns() for step in self.steps_}
        self.inputs_, self.context_ = [name for name in table if name in required_names], []
        self.written_columns_ = list(dict.fromkeys(name for step in self.steps_ for name in step.written_columns_))
        return result

    def transform_table(self, table: ColumnTable) -> ColumnTable:
        for step in self.steps_:
            table = step.transform_table(table)
        return table

    def get_imputed_columns(self) -> list[str]:
        return [*step.get_imputed_columns() for step in self.steps_]

    def _fit_frame(self, frame: pd.DataFrame, y: Any) -> tuple[ColumnTable, ColumnTable]:
        validate_parameters(self, self.parameter_constraints)
        return super()._fit_frame(frame, y)

    def _encode_target(self, y: Any, row_count: int) -> Target | None:
        uses_target = y is not None and any(step.requires_target or step.has_optional_target for step in self.steps)
        return encode_target(to_target_frame(y, row_count), self.task, self.random_state) if uses_target else None

    def _build_changed_column(self, series: pd.Series, before: ColumnArray, after: ColumnArray) -> Any:
        is_only_imputed = all(isinstance(step, FillNa) for step in self.steps_ if series.name in step.written_columns_)
        return merge_imputed_values(series, before, after) if is_only_imputed else after.to_array()
