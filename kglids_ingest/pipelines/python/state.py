"""The interpreter's mutable state, through which handlers record a pipeline's lineage."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from kglids_ingest.operations import Operation
from kglids_ingest.pipelines import leakage
from kglids_ingest.pipelines.library import get_short_name, index_operations
from kglids_ingest.pipelines.lineage import (
    ColumnOrigin,
    OperationUse,
    Partition,
    PipelineLineage,
    RowLineage,
    Statement,
    TransformerFit,
)
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, RowEstimate
from kglids_ingest.pipelines.python.abstract_values import Value
from kglids_ingest.pipelines.python.coercion import is_constant
from kglids_ingest.pipelines.table_resolver import TableResolver

_MAX_ARGUMENT_VALUES = 10


class StepLimitError(Exception):
    """The current top-level statement exceeded its step limit."""


class AnalysisState:
    def __init__(self, lineage: PipelineLineage, resolver: TableResolver, operations: Mapping[str, Operation]) -> None:
        self.lineage = lineage
        self.resolver = resolver
        self.operations = operations
        self.operations_by_call = index_operations(operations.values())
        self.statement = Statement(0, 0, "")
        self.step_count = self.step_limit = 0
        self.is_reachable = True
        """False in dead code, whose calls are recorded but whose effects are not."""
        self.has_mutated = False
        """Whether the current statement changed its receiver in place."""
        self.column_loop_depth = 0
        self.uncertainty_depth = 0
        """Positive where an undecidable condition selects columns, so operations cannot be attributed to any."""
        self.read_columns: list[AbstractColumn] = []
        """The columns that the current statement selected."""
        self.selection_count = 0
        """Counts column selections and additions to lists of names, the only reasons to unroll a loop."""
        self.has_read_file = False
        self.max_column_count = 0
        """Over the tables read so far."""
        self.saved_frames: dict[str, AbstractFrame] = {}
        """The frames that were written to files, by table key."""
        self.sys_path: list[str] = []
        self._partition_count = 0

    def find_operation(self, call: str) -> Operation | None:
        return self.operations_by_call.get(get_short_name(call))

    def consume_steps(self, count: int) -> None:
        self.step_count += count
        if self.step_count > self.step_limit:
            raise StepLimitError

    @contextmanager
    def enter_loop(self, is_over_columns: bool) -> Iterator[None]:
        self.column_loop_depth += is_over_columns
        try:
            yield
        finally:
            self.column_loop_depth -= is_over_columns

    @contextmanager
    def enter_undecided_branch(self) -> Iterator[None]:
        """Enter code that may not run. In a loop over columns, the columns that it applies to are then unknown."""
        is_uncertain = bool(self.column_loop_depth)
        self.uncertainty_depth += is_uncertain
        try:
            yield
        finally:
            self.uncertainty_depth -= is_uncertain

    def record_argument(self, call: str, parameter: str, value: Value) -> None:
        """Record `value` on the current statement if it is a constant or a short list of constants."""
        is_sequence = isinstance(value, list | tuple)
        items = list(value[: _MAX_ARGUMENT_VALUES + 1]) if is_sequence else [value]
        if len(items) > _MAX_ARGUMENT_VALUES or not is_constant(items, 1) or RowEstimate in map(type, items):
            return
        value = items if is_sequence else value
        values = self.statement.arguments.setdefault((call, parameter), [])
        if len(values) < _MAX_ARGUMENT_VALUES and value not in values:
            values.append(value)

    def record_reads(self, columns: Iterable[AbstractColumn]) -> None:
        for column in columns:
            self.read_columns.append(column)
            self.statement.columns |= column.identity

    def make_uses(self, operation: str, origins: Iterable[ColumnOrigin], call: str | None) -> frozenset[OperationUse]:
        origins = [] if self.uncertainty_depth else [origin for origin in origins if origin.is_indexed]
        return frozenset(OperationUse(self.statement, operation, origin, call) for origin in origins)

    def commit_uses(self, value: Value, depth: int = 2) -> None:
        """Record the operations that produced `value`, which the pipeline stores."""
        if type(value) is AbstractFrame:
            if self.is_reachable:
                self.lineage.uses.update(*(column.uses for column in value.columns))
        elif depth and isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                if not isinstance(item, str | int | float):
                    self.commit_uses(item, depth - 1)

    def record_fit(self, name: str, rows: RowLineage) -> frozenset[TransformerFit]:
        fit = TransformerFit(self.statement, name.rpartition(".")[2], rows)
        if self.is_reachable:
            leakage.check_fit_on_test(self.lineage, fit)
        return frozenset({fit})

    def check_fits(self, fits: frozenset[TransformerFit], rows: RowLineage) -> None:
        if self.is_reachable:
            leakage.check_fit_before_split(self.lineage, fits, rows)

    def allocate_partition_id(self) -> int:
        self._partition_count += 1
        return self._partition_count

    def create_rows(self, is_held_out: bool = False) -> RowLineage:
        return frozenset({(Partition(self.allocate_partition_id(), is_held_out),)})

    def take_partition(self, frame: AbstractFrame, partition: Partition) -> AbstractFrame:
        """Return one side of a split of `frame`, and record a leak for each transformer fitted on all its rows."""
        result = frame.with_columns(frame.columns, is_explicit=False)
        result.rows = frozenset((*batch, partition) for batch in frame.rows)
        result.is_filtered = False
        self.check_fits(frame.fits, result.rows)
        return result

    def infer_split_from_name(self, frame: AbstractFrame, name: str) -> None:
        """Update `frame.rows` from the `name` of its variable: `X_test = X[800:]` is a manual split."""
        is_held_out = leakage.is_held_out_name(name)
        if is_held_out is None:
            return
        matching = frozenset(batch for batch in frame.rows if leakage.is_held_out(batch) == is_held_out)
        if frame.is_filtered and matching:
            frame.rows = matching
        elif frame.is_filtered and is_held_out:
            frame.rows = self.take_partition(frame, Partition(self.allocate_partition_id(), True)).rows
        elif not is_held_out and not matching:
            frame.rows = frozenset(tuple(Partition(partition.id) for partition in batch) for batch in frame.rows)
