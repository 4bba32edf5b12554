"""The step that wraps a user-declared transformer class."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kgfarm.prepare.data.column_table import ALL_TYPES, ColumnTable, NamedColumns, to_dataframe
from kgfarm.prepare.data.input_schema import InputSchema
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kglids_ingest.errors import InputError, KGFarmError


def import_transformer_class(path: str) -> type:
    try:
        cls = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The transformer {path} cannot be imported ({error}). Install it or fix its name.") from error
    if not (isinstance(cls, type) and all(callable(getattr(cls, method, None)) for method in ("fit", "transform"))):
        raise InputError(f"The transformer {path} is not a class with fit and transform. Name one in kgfarm.toml.")
    return cls


class Declared(Step):
    """Apply any class with `fit` and `transform`, such as the `step` of an operation declared in `kgfarm.toml`.

    Parameters
    ----------
    transformer : str
        Full dotted name of the class. Its module is imported at fit time.
    arguments : dict, optional
        Keyword arguments for its constructor.
    """

    default_types = ALL_TYPES
    has_optional_target = True

    def __init__(self, columns: ColumnLabels = None, transformer: str = "", arguments: dict | None = None) -> None:
        self.columns = columns
        self.transformer = transformer
        self.arguments = arguments

    def fit_columns(self, table: ColumnTable, target: Target | None) -> NamedColumns:
        frame, y = to_dataframe(table), target.values if target else None
        with self._wrap_errors():
            self.transformer_ = import_transformer_class(self.transformer)(**self.arguments or {})
            if hasattr(self.transformer_, "fit_transform"):
                result = self.transformer_.fit_transform(frame, y)
            else:
                self.transformer_.fit(frame, y)
                result = self.transformer_.transform(frame)
            output = self._convert_result(result, len(frame))
        self.output_schema_ = InputSchema.from_frame(output)
        return self.output_schema_.convert_frame(output).items()

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        frame = to_dataframe(table)
        with self._wrap_errors():
            output = self._convert_result(self.transformer_.transform(frame), len(frame))
        return self.output_schema_.convert_frame(output).items()

    def _convert_result(self, result: Any, row_count: int) -> pd.DataFrame:
        if isinstance(result, pd.DataFrame):
            output = result.rename(columns=str).reset_index(drop=True)
        else:
            output = pd.DataFrame(result.toarray() if sparse.issparse(result) else np.asarray(result))
            class_name = self.transformer.rpartition(".")[2]
            numbered_names = [f"{class_name} {index + 1} of {' and '.join(self.inputs_[:3])}" for index in output]
            output.columns = pd.Index(self.inputs_ if output.shape[1] == len(self.inputs_) else numbered_names)
        if len(output) != row_count:
            raise ValueError(f"it returned {len(output)} rows for {row_count} input rows")
        return output

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except KGFarmError:
            raise
        except Exception as error:  # Third-party code may raise any exception.
            raise InputError(
                f"{self.transformer} failed on {', '.join(map(repr, self.inputs_))} ({error}). "
                "Select other columns, or clean them first."
            ) from error
