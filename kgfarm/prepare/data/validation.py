"""Constraints on the parameters of steps. They are checked at fit time, since constructors only store parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from kglids_ingest.errors import InputError


@dataclass(frozen=True)
class ParameterConstraint:
    description: str
    is_valid: Callable[[Any], bool]

    def allow_none(self) -> ParameterConstraint:
        return ParameterConstraint(f"{self.description}, or None", lambda value: value is None or self.is_valid(value))


NUMBER = ParameterConstraint("a finite number", lambda value: isinstance(value, Real) and isfinite(value))
POSITIVE_NUMBER = ParameterConstraint("a number > 0", lambda value: NUMBER.is_valid(value) and value > 0)
FRACTION = ParameterConstraint("a number in (0, 1]", lambda value: NUMBER.is_valid(value) and 0 < value <= 1)
COUNT = ParameterConstraint("an integer >= 0", lambda value: isinstance(value, Integral) and int(value) >= 0)
POSITIVE_COUNT = ParameterConstraint("an integer >= 1", lambda value: COUNT.is_valid(value) and value >= 1)
BOOLEAN = ParameterConstraint("True or False", lambda value: isinstance(value, Integral | np.bool_) and value in (0, 1))


def validate_parameters(estimator: object, constraints: Mapping[str, ParameterConstraint]) -> None:
    for name, constraint in constraints.items():
        if not constraint.is_valid(value := getattr(estimator, name)):
            raise InputError(f"{type(estimator).__name__}: {name} must be {constraint.description}, got {value!r}.")
