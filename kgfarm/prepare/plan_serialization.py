"""Converts step specifications to and from the rows of an editable frame."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from kgfarm.prepare.operations import REQUESTED_EVIDENCE, StepSpec
from kgfarm.recommenders.base import NO_OPERATION
from kglids_ingest.errors import InputError

ALL_COLUMNS = "(all)"  # The step's default selection, which includes the columns that earlier steps generate.


def serialize_specs(specs: Iterable[StepSpec], labels: Iterable[Any] = ()) -> pd.DataFrame:
    """Return a row per spec. The caller's original column `labels` replace their string forms."""
    label_by_name, rows = {str(label): label for label in labels}, []
    for spec in specs:
        columns = [ALL_COLUMNS] if spec.columns is None else [label_by_name.get(name, name) for name in spec.columns]
        rows.append((spec.operation, columns, spec.confidence, spec.evidence, dict(spec.parameters)))
    return pd.DataFrame(rows, columns=["operation", "columns", "confidence", "evidence", "parameters"])


def parse_specs(rows: Any) -> list[StepSpec]:
    """Parse a frame of recommendations, a row, a dict like a row, an operation name, or a list of these."""
    if isinstance(rows, pd.DataFrame):
        rows = rows.to_dict("records")
    elif not isinstance(rows, list | tuple) or hasattr(rows, "_asdict"):
        rows = [rows]
    return [spec for spec in map(_parse_row, rows) if spec.operation != NO_OPERATION]


def _parse_row(row: Any) -> StepSpec:
    row = {"operation": row} if isinstance(row, str) else row._asdict() if hasattr(row, "_asdict") else row
    if not isinstance(row, Mapping | pd.Series) or not isinstance(row.get("operation"), str):
        raise InputError("A recommendation must be a row with an 'operation', or an operation name such as 'fillna'.")
    # The cells that an edit left empty contain NaN.
    fields = {key: value for key, value in row.items() if not (pd.api.types.is_scalar(value) and pd.isna(value))}
    columns, parameters = fields.get("columns", ALL_COLUMNS), fields.get("parameters", {})
    names = tuple(map(str, columns if pd.api.types.is_list_like(columns) else [columns]))
    if not isinstance(parameters, Mapping):
        raise InputError(f"The parameters of {row['operation']!r} must be a dict, got {parameters!r}.")
    evidence = str(fields.get("evidence", REQUESTED_EVIDENCE))
    scores: dict[str, Any] = {key: fields[key] for key in ("confidence", "gain") if key in fields}
    return StepSpec(row["operation"], None if names == (ALL_COLUMNS,) else names, parameters, evidence, **scores)
