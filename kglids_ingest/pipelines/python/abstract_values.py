"""Abstract scalars and containers. A constant, list, tuple or dictionary is represented by itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT, ColumnOrigin

Value = Any


class _Unknown(Enum):
    UNKNOWN = 0


UNKNOWN: Value = _Unknown.UNKNOWN
"""Any value. In a list, it represents any number of items."""


class ImplicitName(str):
    """A column name that was obtained from the frame, as from `df.columns`, instead of written by the author."""


class OneHotName(ImplicitName):
    """The name of a one-hot column. Only its prefix is known, because the rest is a cell value."""

    @property
    def prefix(self) -> str:
        return self.partition(UNKNOWN_TEXT)[0]


class Dtype(str):
    """A pandas dtype, which the interpreter treats as equal to all of its aliases."""


class SetValue(list[Value]):
    """A set, stored as a list so that its order is deterministic."""


class DefaultDictValue(dict[Value, Value]):
    default: Value = UNKNOWN


class Vector(list[Value]):
    """An index, or a series with one value for each column, such as `df.dtypes`. Operators apply elementwise."""

    def __init__(self, items: Iterable[Value] = (), labels: Iterable[Value] | None = None) -> None:
        super().__init__(items)
        self.labels = None if labels is None else list(labels)


@dataclass(frozen=True)
class ConstantUnion:
    """One of several constants, from branches whose condition is undecidable."""

    options: tuple[Value, ...]


@dataclass(frozen=True)
class Statistic:
    """A value computed from cell values, of which only the kind is known: mean, std, bound, rows and so on."""

    kind: str
    origins: frozenset[ColumnOrigin] = frozenset()
    size: int | None = None
