"""One scikit-learn transformer on frames for each operation."""

from kgfarm.prepare.steps.base import Step
from kgfarm.prepare.steps.custom import Declared
from kgfarm.prepare.steps.encoding import DateParts, OneHotEncoder, OrdinalEncoder, TargetEncoder, Words
from kgfarm.prepare.steps.feature_generation import Formulas, GroupStatistics, Products, Rules, Splines
from kgfarm.prepare.steps.imputation import Drop, FillNa, Impute, Interpolate, MissingIndicator, Outliers
from kgfarm.prepare.steps.projection import LinearScore, Projection, SimilarRows
from kgfarm.prepare.steps.scaling import (
    Log,
    MaxAbsScaler,
    MinMaxScaler,
    Quantile,
    RobustScaler,
    Sqrt,
    Square,
    Squash,
    StandardScaler,
    Tanh,
)
from kgfarm.prepare.steps.selection import Rescale, Select, SetAside, Weights

__all__ = [
    "DateParts", "Declared", "Drop", "FillNa", "Formulas", "GroupStatistics", "Impute", "Interpolate",
    "LinearScore", "Log", "MaxAbsScaler", "MinMaxScaler", "MissingIndicator", "OneHotEncoder", "OrdinalEncoder",
    "Outliers", "Products", "Projection", "Quantile", "Rescale", "RobustScaler", "Rules", "Select", "SetAside",
    "SimilarRows", "Splines", "Sqrt", "Square", "Squash", "StandardScaler", "Step", "Tanh", "TargetEncoder",
    "Weights", "Words",
]  # fmt: skip
