"""Runs an operator on tables, and stores each run in its own named graph."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from kgfarm.catalog.tables import TableRecord
from kgfarm.graph import Graph
from kgfarm.operators.operator import Operator
from kgfarm.operators.preprocessing import get_target_column
from kgfarm.utils.executors import Executor, TaskFailure, run_task
from kgfarm.workspace import Workspace
from kglids_ingest.errors import KGFarmError
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import Iri, TripleBuffer

_SAVE_INTERVAL_SECONDS = 20


@dataclass(frozen=True)
class OperatorRun:
    table: TableRecord
    value: float | None = None
    seconds: float | None = None
    """None until the operator has been called."""
    features_json: str | None = None
    """The meta-features, and under the key `stamp`, their version and the landmarkers' target."""
    error_type: str | None = None
    error_message: str = ""
    """It can quote a cell, so it is returned to the caller but never stored in the graph."""

    def get_iri(self, operator: Operator) -> Iri:
        # An unversioned function may return another value next time, and models reference this one.
        value = self.value if operator.version is None else None
        return operator.iri / "run" / make_fingerprint(self.table.iri, hash_table_content(self.table), value)

    def to_triples(self, operator: Operator) -> TripleBuffer:
        triples = TripleBuffer()
        properties = {
            "farm:ranOperator": operator.iri,
            "farm:ranOn": self.table.iri,
            "prov:used": self.table.iri,
            "farm:hasContentHash": self.table.content_hash,
            "farm:hasOutput": self.value,
            "farm:tookSeconds": self.seconds,
            "farm:hasRunFeatures": self.features_json,
            "farm:hasRunError": self.error_type,
        }
        triples.add(self.get_iri(operator), "farm:OperatorRun mls:Run prov:Activity", properties)
        return triples


def hash_table_content(table: TableRecord) -> str:
    """Return a hash that changes with the file's content and with the way that it is read."""
    return make_fingerprint(table.content_hash, table.layout)


def find_reusable_runs(graph: Graph, operator: Operator, tables: Sequence[TableRecord]) -> dict[Iri, OperatorRun]:
    """Return the stored runs that are still valid, by table. Failed runs are omitted, so that they are retried."""
    if operator.version is None:
        return {}
    table_by_run = {OperatorRun(table).get_iri(operator): table for table in tables}
    return {
        row.table: OperatorRun(table_by_run[row.run], row.value, row.seconds, row.features)
        for row in graph.select_rows("operator_runs", operator=operator.iri)
        if row.run in table_by_run and row.value is not None
    }


def _complete_run(operator: Operator, run: OperatorRun) -> OperatorRun:
    """Compute the meta-features and the value that `run` lacks. Raise only if its table cannot be read."""
    version_tag = [operator.spec.feature_version, operator.spec.landmarker_target]
    if run.features_json and json.loads(run.features_json)["stamp"] == version_tag:
        run.table.check_unchanged()  # The file may have changed since the last ingest.
        return run
    frame, start_time = run.table.load(), None
    try:
        if operator.spec.target is not None:
            get_target_column(frame, operator.spec.target)
        features_json = json.dumps({"stamp": version_tag, **operator.spec.compute_meta_features(frame)})
        if run.value is not None:
            return replace(run, features_json=features_json)
        start_time = time.perf_counter()
        return OperatorRun(run.table, operator(frame), time.perf_counter() - start_time, features_json)
    except Exception as error:
        seconds = None if start_time is None else time.perf_counter() - start_time
        return OperatorRun(run.table, None, seconds, error_type=type(error).__name__, error_message=str(error))


def map_with_progress[J, R](
    function: Callable[[Any, J], R], shared: object, jobs: Sequence[J], executor: Executor | None, title: str | None
) -> Iterator[tuple[J, R | TaskFailure]]:
    """Call `executor.map`, or run in this process if it is None. Show a progress bar unless `title` is None."""
    local_results = ((job, run_task(function, shared, job)) for job in jobs)
    results = local_results if executor is None else executor.map(function, shared, jobs)
    yield from tqdm(results, title, len(jobs), unit="table", delay=0.5, disable=title is None)


def execute_runs(
    workspace: Workspace, operator: Operator, runs: Sequence[OperatorRun], executor: Executor | None, progress: bool
) -> list[OperatorRun]:
    """Complete and store `runs`. The workspace is locked only to save, periodically and on an interruption."""
    completed_runs: dict[Iri, OperatorRun] = {}
    unsaved_runs: list[OperatorRun] = []

    def save_runs() -> None:
        with workspace.write() as graph:
            graph.replace_graph(operator.iri, operator.to_triples())
            for run in unsaved_runs:
                graph.replace_graph(run.get_iri(operator), run.to_triples(operator))
        unsaved_runs.clear()

    last_save_time, title = time.monotonic(), operator.spec.name if progress else None
    try:
        for run, result in map_with_progress(_complete_run, operator, runs, executor, title):
            if isinstance(result, TaskFailure):
                if result.is_permanent or run.value is not None:
                    raise KGFarmError(result.reason)
                result = OperatorRun(run.table, error_type="Crash", error_message=result.reason)
            completed_runs[run.table.iri] = result
            if result != run:
                unsaved_runs.append(result)
            if unsaved_runs and time.monotonic() > last_save_time + _SAVE_INTERVAL_SECONDS:
                save_runs()
                last_save_time = time.monotonic()
    finally:
        if unsaved_runs:
            save_runs()
    return [completed_runs[run.table.iri] for run in runs]
