"""Produces the gain models' labels: each operation's gain in trials on the tables that have a known target."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.graph import Graph
from kgfarm.prepare.data.column_checks import find_leaks, find_unusable_columns
from kgfarm.prepare.data.column_table import find_columns
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.target import Task, encode_target
from kgfarm.prepare.operations import StepSpec
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.rules import apply_rules, find_skewed_columns
from kgfarm.prepare.search.candidates import list_mutations
from kgfarm.prepare.search.plan_builder import PlanBuilder, PlanSpec, build_steps, flatten_plan
from kgfarm.prepare.trials import Trials
from kgfarm.recommenders.base import is_scale_sensitive
from kgfarm.recommenders.ranker import MAX_ENCODED_LEVELS, UNARY_OPERATIONS
from kgfarm.training.datasets.column_features import load_table_features
from kgfarm.training.datasets.gain_labels import MODEL_FAMILIES, TABLE_OPERATIONS, GainMeasurement, GainStudy
from kgfarm.training.datasets.selection_labels import infer_task
from kgfarm.utils.executors import Executor, TaskFailure
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError
from kglids_ingest.filesystem import is_local
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables import LogicalType

MIN_ROWS, MAX_ROWS, MAX_COLUMNS, MAX_CLASSES = 100, 1000, 40, 30
MAX_COLUMNS_PER_KIND = 3  # The number of columns of each kind that get individual trials.
SAVE_INTERVAL = 16


@dataclass(frozen=True)
class StudyJob:
    table: TableRecord
    study: GainStudy
    task: Task


def measure_gains(workspace: Workspace, budget: int, executor: Executor, progress: bool) -> list[list[object]]:
    """Run up to `budget` of the studies that the graph lacks, saving them in batches.

    Return a row per pending study: table, target, family, status, trial count and the reason for a failure.
    """
    graph = workspace.read()
    pending = _find_pending_jobs(graph)
    statuses: dict[GainStudy, tuple[object, ...]] = {job.study: ("waiting", None, None) for job in pending}
    unsaved: dict[GainStudy, list[GainMeasurement]] = {}

    def save_studies() -> None:
        if unsaved:
            with workspace.write() as writer:
                for study, measurements in unsaved.items():
                    writer.replace_graph(study.iri, study.to_triples(measurements))
            unsaved.clear()

    # On a shared store some files are on other machines, and they must not consume the budget of every run.
    jobs = sorted(pending, key=lambda job: is_local(root := job.table.source.root) and not root.exists())[:budget]
    results = executor.map(_run_study, None, jobs)
    try:
        for job, result in tqdm(results, "measuring", len(jobs), unit="study", delay=0.5, disable=not progress):
            if isinstance(result, TaskFailure):
                statuses[job.study] = "failed", None, result.reason
            else:
                statuses[job.study], unsaved[job.study] = ("measured", len(result), None), result
            if len(unsaved) >= SAVE_INTERVAL:
                save_studies()
    finally:
        save_studies()
    get_label = get_tables(graph).get_label
    return [[get_label(job.table.iri), job.study.target, job.study.family, *statuses[job.study]] for job in pending]


def _find_pending_jobs(graph: Graph) -> list[StudyJob]:
    """Return the missing studies, round-robin by table header: each header gets one target before any gets two."""
    finished_iris = {row.study for row in graph.select_rows("studies")}
    uses = Counter((row.table, row.column) for row in graph.select_rows("training_selection") if row.role == "target")
    records, tables = get_tables(graph), load_table_features(graph, (table for table, _ in uses))
    rounds, seen_keys, jobs = Counter[str](), set(), []
    for iri, column in sorted(uses, key=lambda key: (-uses[key], key)):
        if not (table := tables.get(iri)) or (key := (table.value_hash, table.index_by_iri[column])) in seen_keys:
            continue
        seen_keys.add(key)
        target = table.columns[table.index_by_iri[column]]
        task: Task = "regression" if infer_task(target) == "regression" else "classification"
        is_learnable = target.distinct_count > 1 and (task == "regression" or target.distinct_count <= MAX_CLASSES)
        if is_learnable and target.row_count - target.null_count >= MIN_ROWS and len(table.columns) > 1:
            rounds[table.header_hash] += 1
            for family in MODEL_FAMILIES:
                study = GainStudy(records[iri].content_hash, records[iri].sheet or "", target.name, family)
                if study.iri not in finished_iris:
                    jobs.append((rounds[table.header_hash], StudyJob(records[iri], study, task)))
    return [job for _, job in sorted(jobs, key=lambda pair: pair[0])]


def _run_study(_context: object, job: StudyJob) -> list[GainMeasurement]:
    frame, target_name = job.table.load(), job.study.target
    frame = frame[frame[target_name].notna() & ~frame[target_name].isin([np.inf, -np.inf])]
    features = frame.drop(columns=target_name)
    sample = TableSample.from_frame(features.iloc[:, sample_row_indices(features.shape[1], MAX_COLUMNS)], MAX_ROWS)
    try:
        target = encode_target(frame[[target_name]].iloc[sample.row_indices].reset_index(drop=True), job.task)
    except InputError:
        return []  # The study is recorded as empty, so that it does not consume every later budget.
    model = ProxyModel.from_estimator(job.study.family)
    excluded_columns = find_unusable_columns(sample) | find_leaks(sample, target)
    builder = PlanBuilder(sample, target, model.family, apply_rules(sample, target, model.family), excluded_columns)
    trials, measurements = Trials(sample.table, target, model), {}
    for operation, column, plan, baseline in _list_comparisons(builder, model):
        if (operation, column) not in measurements and flatten_plan(plan) != flatten_plan(baseline):
            gain = trials.gain(build_steps(plan), build_steps(baseline))
            measurements[operation, column] = GainMeasurement(operation, column, gain.value, gain.noise)
    return list(measurements.values())


def _list_comparisons(builder: PlanBuilder, model: ProxyModel) -> Iterator[tuple[str, str | None, PlanSpec, PlanSpec]]:
    """Yield an operation, its column (None for the table), a plan with it, and a baseline: none, one-hot or fillna."""
    plan = builder.build_initial_plan()

    def assign_operation(name: str, operation: str | None, stage: str, *cleared_stages: str) -> PlanSpec:
        stages = {key: _remove_column(plan.get(key, ()), name) for key in (stage, *cleared_stages)}
        if operation:
            stages[stage].insert(0, StepSpec(operation, (name,)))
        return {**plan, **stages}

    if builder.scaled_columns and is_scale_sensitive(builder.family):
        yield "outliers", None, builder.build_initial_plan(replace_outliers=True), plan
    for mutation in list_mutations(builder, model, thorough=True):
        if mutation.operation in TABLE_OPERATIONS:
            yield mutation.operation, None, {**plan, **mutation.stages}, plan
    level_counts = {name: len(column.get_distinct_values()) for name, column in builder.table.items()}
    if is_scale_sensitive(builder.family):
        names = [name for name in builder.scaled_columns if level_counts[name] > 2]
        skewed = [name for name in find_skewed_columns(builder.sample) if name in names]
        for name in _sample_names(skewed) + _sample_names([name for name in names if name not in skewed]):
            for operation in UNARY_OPERATIONS:
                yield operation, name, assign_operation(name, operation, "unary"), assign_operation(name, None, "unary")
        for name in _sample_names([name for name in names if level_counts[name] <= MAX_ENCODED_LEVELS]):
            # The column is encoded in an early stage, so that its levels are the original values.
            encoded_plan = assign_operation(name, "onehot_encoder", "declared", "unary", "missing")
            yield "onehot_encoder", name, encoded_plan, assign_operation(name, None, "unary")
    names = [name for name in find_columns(builder.table, LogicalType.STRING) if level_counts[name] > 2]
    for name in _sample_names(names):
        baseline = assign_operation(name, "onehot_encoder", "encoder")
        for operation in ("ordinal_encoder", "target_encoder"):
            yield operation, name, assign_operation(name, operation, "encoder"), baseline
    for name in _sample_names(builder.columns_with_nulls):
        for operation in ("impute", "drop"):
            yield operation, name, {**plan, "missing": [StepSpec(operation, (name,)), *plan["missing"]]}, plan


def _sample_names(names: Sequence[str]) -> list[str]:
    return [names[index] for index in sample_row_indices(len(names), MAX_COLUMNS_PER_KIND)]


def _remove_column(specs: Sequence[StepSpec], name: str) -> list[StepSpec]:
    specs = [replace(spec, columns=tuple(other for other in spec.columns or () if other != name)) for spec in specs]
    return [spec for spec in specs if spec.columns]
