"""The language-neutral result of analyzing a pipeline: its statements, reads, operations, column roles and leaks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kglids_ingest.pipelines.redaction.masking import SecretMasker
from kglids_ingest.pipelines.table_index import IndexedTable

UNKNOWN_TEXT = "\0"
"""The placeholder for the unknown part of a string."""


class CodeCell(NamedTuple):
    number: int
    """Counted from 1 over all cells, including text cells. A script is one cell."""
    code: str


class ColumnOrigin(NamedTuple):
    table: str
    column: str
    is_indexed: bool = True
    """False if the table is not in the source. Its columns are traced only to detect leaks."""


@dataclass(eq=False, slots=True)
class Statement:
    cell: int
    line: int
    text: str
    control_flows: tuple[str, ...] = ()
    enclosing_function: tuple[int, tuple[str, ...]] = (0, ())
    """The function's line and parameter names."""
    is_omitted: bool = False
    """A docstring, a `pass` or the placeholder for an invalid line, which gets no node in the graph."""
    node: object = None
    """The syntax tree, shared between statements with the same text."""
    is_visited: bool = False
    imports: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    arguments: dict[tuple[str, str], list[object]] = field(default_factory=dict)
    """Constant values, by call name and parameter name."""
    inputs: set[Statement] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    columns: set[ColumnOrigin] = field(default_factory=set)
    estimators: dict[str, set[Statement]] = field(default_factory=dict)
    """For each trained model, the statements that set its hyperparameters."""


class OperationUse(NamedTuple):
    statement: Statement
    operation: str
    origin: ColumnOrigin
    call: str | None


class Partition(NamedTuple):
    """The rows of one read, or of one side of a split. A filter, such as a mask or a slice, has a negative `id`."""

    id: int
    is_held_out: bool = False


type RowLineage = frozenset[tuple[Partition, ...]]
"""For each batch of rows, its read followed by the splits and filters applied to it."""


class TransformerFit(NamedTuple):
    """A scaler, imputer or selector, and the rows that it was fitted on."""

    statement: Statement
    name: str
    rows: RowLineage


class TracedColumn(Protocol):
    """A column with its lineage. The Python front end's `AbstractColumn` documents the properties."""

    @property
    def origins(self) -> frozenset[ColumnOrigin]: ...
    @property
    def identity(self) -> frozenset[ColumnOrigin]: ...
    @property
    def is_variadic(self) -> bool: ...
    @property
    def is_certain(self) -> bool: ...
    @property
    def is_combined(self) -> bool: ...
    @property
    def is_lagged(self) -> bool: ...


@dataclass
class ColumnRoles:
    targets: set[ColumnOrigin] = field(default_factory=set)
    selected: set[ColumnOrigin] = field(default_factory=set)
    possibly_used: set[ColumnOrigin] = field(default_factory=set)
    feature_tables: set[str] = field(default_factory=set)
    is_complete: bool = True
    """Whether all features were traced, so that the remaining columns can be reported as discarded."""
    target_leaks: dict[ColumnOrigin, tuple[Statement, str]] = field(default_factory=dict)
    """For each target that is among the features, the first statement that shows it, and the reason."""

    def add_columns(self, features: Sequence[TracedColumn], target: Sequence[TracedColumn]) -> None:
        targets = {*column.identity for column in target}
        inputs = {*column.origins for column in features if column.is_certain}
        origins = {*column.origins for column in (*features, *target)}
        self.targets |= targets
        self.selected |= inputs - targets
        self.feature_tables |= {origin.table for origin in inputs if origin.is_indexed}
        self.possibly_used |= origins
        if any(origin.is_indexed for origin in origins):
            self.is_complete &= not any(column.is_variadic and not column.origins for column in features)


@dataclass
class PipelineLineage:
    statements: list[Statement]
    """In source order."""
    masker: SecretMasker
    notes: list[str]
    modules: list[str] = field(default_factory=list)
    tables: dict[str, IndexedTable] = field(default_factory=dict)
    uses: set[OperationUse] = field(default_factory=set)
    training_roles: ColumnRoles = field(default_factory=ColumnRoles)
    split_roles: ColumnRoles = field(default_factory=ColumnRoles)
    fit_leaks: dict[tuple[Statement, str], str] = field(default_factory=dict)
    """The reason for each fit on test rows, by statement and leak kind."""

    @property
    def roles(self) -> ColumnRoles:
        """The roles in model training or, if no model shows them, in a split into X and y."""
        is_trained = self.training_roles.selected or self.training_roles.feature_tables
        return self.training_roles if is_trained or not self.split_roles.selected else self.split_roles
