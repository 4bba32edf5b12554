"""An operator with its target and parameters, and the identity under which its runs are reused."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.operators.builtin import BUILTIN_OPERATORS, EstimatorOperator
from kgfarm.operators.meta_features import META_FEATURE_VERSION, MetaFeatures, compute_meta_features
from kgfarm.utils.dataframe_validation import normalize_dtypes
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer

_BUILTIN_VERSION = "1"
"""Increment it when a built-in operator's result changes."""


@dataclass(frozen=True)
class OperatorSpec:
    """What a model needs to compute a new table's meta-features. It contains no code, so it can be stored."""

    name: str
    is_builtin: bool
    target: str | None
    landmarker_target: str | None
    """The column that landmarkers predict: `target`, else the dataset's last column, where targets usually are."""
    feature_version: str = META_FEATURE_VERSION

    @property
    def _estimator(self) -> EstimatorOperator | None:
        builtin = BUILTIN_OPERATORS[self.name] if self.is_builtin else None
        return builtin if isinstance(builtin, EstimatorOperator) else None

    def allows_statistic(self, name: str) -> bool:
        """Return False for a sum if the operator is `mean`, and the reverse. Runs of one row count confuse the two."""
        return not self.is_builtin or {self.name, name.partition(" of ")[0]} != {"mean", "sum"}

    @property
    def bounds(self) -> tuple[float, float]:
        if self._estimator is None:
            return -math.inf, math.inf
        return 0.0, 1.0 if self._estimator.is_classifier else math.inf

    def compute_meta_features(self, df: pd.DataFrame) -> MetaFeatures:
        use_landmarkers = bool(self._estimator) or not self.is_builtin
        is_classification = bool(self._estimator and self._estimator.is_classifier)
        return compute_meta_features(df, self.landmarker_target, use_landmarkers, is_classification)


@dataclass(frozen=True)
class Operator:
    spec: OperatorSpec
    function: Callable[..., Any]
    parameters: Mapping[str, Any]
    version: str | None
    """None for a function that the caller passed without a version. Its runs are never reused."""
    iri: Iri

    def __call__(self, frame: pd.DataFrame) -> float:
        arguments = (normalize_dtypes(frame), self.spec.target) if self.spec.is_builtin else (frame,)
        value = self.function(*arguments, **self.parameters)
        if isinstance(value, str | pd.Series) or not hasattr(value, "__float__"):
            raise InputError(f"operator must return one number, got a {type(value).__name__}.")
        if not math.isfinite(value):
            raise InputError(f"operator must return a finite number, got {float(value)}.")
        return float(value)

    def to_triples(self) -> TripleBuffer:
        triples = TripleBuffer()
        properties = {
            "schema:name": self.spec.name,
            "farm:isBuiltIn": self.spec.is_builtin,
            "farm:hasOperatorVersion": self.version,
            "farm:hasTargetName": self.spec.target,
            # A user-defined function's arguments can contain secrets.
            "farm:hasOperatorParameters": _serialize_parameters(self.parameters) if self.spec.is_builtin else None,
        }
        triples.add(self.iri, "farm:Operator mls:Implementation", properties)
        return triples


def create_operator(
    operator: str | Callable[..., Any],
    target: object,
    last_column: str | None,
    parameters: Mapping[str, Any] | None = None,
    version: object = None,
) -> Operator:
    """Validate the arguments of `KGFarm.model_operator`, and derive the operator's IRI from them."""
    target, parameters = None if target is None else str(target), parameters or {}
    parameters_json = _serialize_parameters(parameters)
    version = None if version is None else str(version)
    if callable(operator):
        name, function, code = _get_function_name(operator), operator, _describe_code(operator)
    else:
        name, function, code = operator, _find_builtin(operator, target, parameters), None
        sklearn_version = f"scikit-learn {metadata.version('scikit-learn')}"
        version = ", ".join(filter(None, [_BUILTIN_VERSION, sklearn_version, version]))
    spec = OperatorSpec(name, code is None, target, last_column if target is None else target)
    iri = RESOURCE / "operator" / make_fingerprint(name, code, target, parameters_json, version)
    return Operator(spec, function, dict(parameters), version, iri)


def _find_builtin(name: str, target: str | None, parameters: Mapping[str, Any]) -> Callable[..., float]:
    if not isinstance(name, str) or name not in BUILTIN_OPERATORS:
        hint = "A function from a frame to a number is accepted too."
        raise make_unknown_name_error("operator", name, BUILTIN_OPERATORS, hint)
    if target is None:
        raise InputError(f"target must be a column name for the operator {name!r}, got None.")
    builtin = BUILTIN_OPERATORS[name]
    for parameter in parameters:
        valid_names = builtin.build_estimator().get_params() if isinstance(builtin, EstimatorOperator) else {}
        if parameter not in valid_names:
            raise make_unknown_name_error(f"parameter of {name!r} called", parameter, valid_names)
    return builtin


def _serialize_parameters(parameters: Mapping[str, Any]) -> str:
    try:
        return json.dumps({**parameters}, sort_keys=True, default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            "parameters must be a mapping of names to numbers, strings and lists, because it identifies the runs "
            f"({error}). Bind other values inside the operator function."
        ) from error


def _get_function_name(function: Any) -> str:
    if isinstance(function, partial):
        return _get_function_name(function.func)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _describe_code(value: Any) -> object:
    """Reduce a function to plain values to hash, so that two with the same name and version get different IRIs."""
    if isinstance(value, partial):
        return _describe_code((value.func, value.args, value.keywords))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe_code(value.co_consts)
    if hasattr(value, "__code__"):
        return _describe_code((value.__code__, value.__defaults__, value.__kwdefaults__))
    if isinstance(value, dict | set | frozenset):
        return sorted(map(ascii, map(_describe_code, value.items() if isinstance(value, dict) else value)))
    if isinstance(value, list | tuple):
        return [_describe_code(element) for element in value]
    if isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _describe_code(value.tolist())
    return getattr(value, "__qualname__", type(value).__qualname__)
