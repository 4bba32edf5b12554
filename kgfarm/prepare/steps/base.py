"""The base classes of steps: scikit-learn's interface on frames, over an internal one on typed columns."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from kgfarm.prepare.data.column_table import ColumnArray, ColumnTable, NamedColumns, find_columns
from kgfarm.prepare.data.input_schema import InputSchema, has_matching_dtype, validate_fit_input, validate_input
from kgfarm.prepare.data.target import Target, encode_target, to_target_frame
from kgfarm.prepare.data.validation import ParameterConstraint, validate_parameters
from kgfarm.utils.dataframe_backends import convert_fit_input, convert_fit_transform_input, convert_transform_input
from kgfarm.utils.dataframe_validation import validate_column_names
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.identifiers import make_natural_sort_key, make_unique_name
from kglids_ingest.tables import LogicalType

type ColumnLabels = Sequence[Hashable] | None
_PLACEHOLDER_COLUMN = ColumnArray(np.empty(0), LogicalType.NATURAL_LANGUAGE_TEXT)
_INVALID_NAME_CHARACTERS = re.compile(r'[\[\]{}<":,]')  # LightGBM or XGBoost rejects these in a feature name.


class UnfittedError(KGFarmError, NotFittedError):
    """A transformer was used before it was fitted."""


class FrameTransformer(TransformerMixin, BaseEstimator):
    """Matches a frame to the fitted columns by name and returns a frame. Matches an array by position."""

    outputs_: list[str]

    def _record_input_schema(self, X: Any) -> pd.DataFrame:
        frame = validate_fit_input(X)
        self.n_features_in_ = frame.shape[1]
        self.feature_names_in_ = frame.columns.to_numpy(object)
        return frame

    def _validate_input_schema(self, X: Any) -> pd.DataFrame:
        self._check_is_fitted()
        frame = validate_input(X)
        if not isinstance(X, pd.DataFrame):
            if frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. Pass the columns that it was fitted on."
                )
            frame.columns = pd.Index(self.feature_names_in_)
        return frame

    def _check_is_fitted(self) -> None:
        if not hasattr(self, "outputs_"):
            raise UnfittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns. `input_features` is ignored."""
        self._check_is_fitted()
        return np.array(self.outputs_, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class Step(FrameTransformer):
    """Base class of transformers that apply one operation to `columns` and pass the other columns through.

    A subclass implements `fit_columns` and `transform_columns`.

    Parameters
    ----------
    columns : list of column labels, optional
        Columns to transform. By default, all columns of the types that the step is designed for.
    """

    # A step selects columns of its `default_types`, and also supports `extra_types` if `columns` names them.
    default_types: ClassVar[tuple[LogicalType, ...]] = (LogicalType.FLOAT,)
    extra_types: ClassVar[tuple[LogicalType, ...]] = ()
    selects_indicators: ClassVar[bool] = True
    retains_inputs: bool = False  # Whether the outputs are added to the inputs, instead of replacing them.
    requires_target: ClassVar[bool] = False
    has_optional_target: ClassVar[bool] = False
    parameter_constraints: ClassVar[Mapping[str, ParameterConstraint]] = frozendict()

    def __init__(self, columns: ColumnLabels = None) -> None:
        self.columns = columns

    @convert_fit_input
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the step on the frame or array `X`, and on the target `y` if it uses one. Return the step."""
        self._fit_frame(self._record_input_schema(X), y)
        return self

    @convert_fit_transform_input
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the step and return `X` transformed. Features that are derived from `y` are cross-fitted."""
        frame = self._record_input_schema(X)
        return self._build_output(X, frame, *self._fit_frame(frame, y))

    @convert_transform_input
    def transform(self, X: Any) -> Any:
        """Return a transformed copy of `X`, as the same kind of frame or array."""
        frame = self._validate_input_schema(X)
        table = self.schema_.convert_frame(frame)
        return self._build_output(X, frame, table, self.transform_table(table))

    def fit_columns(self, table: ColumnTable, target: Any) -> NamedColumns | None:
        """Fit the step. One that would leak `target` into its training rows returns their cross-fitted outputs."""

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        raise NotImplementedError

    def fit_table(self, table: ColumnTable, target: Target | None) -> ColumnTable:
        validate_parameters(self, self.parameter_constraints)
        if self.requires_target and target is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self.inputs_, self.context_ = self._select_inputs(table), self._select_context(table)
        inputs = {name: table[name] for name in self.get_required_columns()}
        outputs = list(self.fit_columns(inputs, target) or self.transform_columns(inputs)) if self.inputs_ else []
        used_names = set(table) if self.retains_inputs else table.keys() - set(self.inputs_)
        self.written_columns_: list[str] = []
        for name, _ in outputs:
            valid_name = name if name in inputs else _INVALID_NAME_CHARACTERS.sub("_", name)
            self.written_columns_.append(make_unique_name(valid_name, used_names, "{} ({})"))
            used_names.add(self.written_columns_[-1])
        return self._merge_outputs(table, outputs)

    def transform_table(self, table: ColumnTable) -> ColumnTable:
        inputs = {name: table[name] for name in self.get_required_columns()}
        return self._merge_outputs(table, self.transform_columns(inputs) if self.inputs_ else [])

    def get_fitted_parameters(self) -> dict[str, Any]:
        """Return the constructor arguments that reproduce what the fit selected, for a plan to list."""
        return {}

    def get_required_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs_, *self.context_]))

    def get_imputed_columns(self) -> list[str]:
        """Return the columns that the fitted step changes only if a batch contains nulls."""
        return []

    def get_generated_columns(self) -> list[str]:
        inputs = set(self.inputs_)
        return [name for name in self.written_columns_ if name not in inputs]

    def _select_columns_to_convert(self, names: list[str]) -> list[str]:
        return names if self.columns is None else validate_column_names(names, self.columns)

    def _select_inputs(self, table: ColumnTable) -> list[str]:
        if self.columns is None:
            names = sorted(find_columns(table, *self.default_types), key=make_natural_sort_key)
            return names if self.selects_indicators else [name for name in names if not table[name].is_indicator]
        names = validate_column_names(table, self.columns)
        for name in names:
            if table[name].type not in (*self.default_types, *self.extra_types):
                raise InputError(
                    f"{type(self).__name__} does not support the {table[name].type} column {name!r}. "
                    f"Remove it from columns, or select a {' or '.join(self.default_types)} column."
                )
        return names

    def _select_context(self, table: ColumnTable) -> list[str]:
        """Return the read-only columns that `fit_columns` and `transform_columns` get in addition to the inputs."""
        return []

    def _encode_target(self, y: Any, row_count: int) -> Target | None:
        uses_target = y is not None and (self.requires_target or self.has_optional_target)
        return encode_target(to_target_frame(y, row_count)) if uses_target else None

    def _fit_frame(self, frame: pd.DataFrame, y: Any) -> tuple[ColumnTable, ColumnTable]:
        names = frame.columns.tolist()
        schema = InputSchema.from_frame(frame[self._select_columns_to_convert(names)])
        # Placeholders reserve the names of the other columns, so that no generated column overwrites one.
        placeholders = {name: _PLACEHOLDER_COLUMN for name in names if name not in schema.converters}
        table = schema.convert_frame(frame) | placeholders
        result = self.fit_table(table, self._encode_target(y, len(frame)))
        self.schema_ = schema.select_columns(self.get_required_columns())
        self.added_columns_ = [name for name in result if name not in table]
        self.changed_columns_ = {name for name, column in table.items() if result.get(name, column) is not column}
        self.removed_columns_ = table.keys() - result.keys()
        self.outputs_ = [*(name for name in names if name in result), *self.added_columns_]
        return table, result

    def _build_output(self, X: Any, frame: pd.DataFrame, before: ColumnTable, after: ColumnTable) -> Any:
        """Return a copy of `X` with the changed, removed and added columns of `after`."""
        if conflicts := sorted(set(self.added_columns_).intersection(frame.columns)):
            raise InputError(f"X already has the column {conflicts[0]!r}, which this step adds. Rename or drop it.")
        retained = [name for name in frame.columns.tolist() if name not in self.removed_columns_]
        # A column that the fit changed is written in every batch, so that its dtype does not depend on the batch.
        changed = {name for name in retained if after.get(name) is not before.get(name)} | self.changed_columns_
        # For the same reason, converting "6" to 6 must not depend on a null in another row.
        imputable = before.keys() & retained & set(self.get_imputed_columns())
        changed |= {name for name in imputable - changed if not has_matching_dtype(frame[name], before[name])}
        arrays = {name: self._build_changed_column(frame[name], before[name], after[name]) for name in changed}
        arrays |= {name: after[name].to_array() for name in self.added_columns_}
        unchanged = frame[[name for name in retained if name not in changed]]
        result = pd.concat([unchanged, pd.DataFrame(arrays, frame.index)], axis=1)[[*retained, *self.added_columns_]]
        if not isinstance(X, pd.DataFrame):
            return result.to_numpy()
        # scikit-learn rejects labels of mixed types, so all labels become strings if a column is added.
        labels = result.columns.tolist() if self.added_columns_ else X.columns[frame.columns.isin(retained)]
        return result.set_axis(labels, axis=1).set_axis(X.index)

    def _build_changed_column(self, series: pd.Series, before: ColumnArray, after: ColumnArray) -> Any:
        return after.to_array()

    def _merge_outputs(self, table: ColumnTable, outputs: NamedColumns) -> ColumnTable:
        written = {name: column for name, (_, column) in zip(self.written_columns_, outputs, strict=True)}
        removed_names = set() if self.retains_inputs else set(self.inputs_) - written.keys()
        return {name: column for name, column in table.items() if name not in removed_names} | written

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.requires_target
        return tags
