"""Trains, registers and loads operator models, and estimates an operator for every table of a dataset."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.catalog.tables import TableRecord
from kgfarm.graph import Graph
from kgfarm.operators import meta_features
from kgfarm.operators.embeddings import EmbeddedTables, load_embedded_tables
from kgfarm.operators.model import OperatorModel, describe_failures
from kgfarm.operators.operator import Operator, OperatorSpec, create_operator
from kgfarm.operators.runs import OperatorRun, execute_runs, find_reusable_runs, hash_table_content, map_with_progress
from kgfarm.operators.surrogate import MIN_RUNS
from kgfarm.training.artifacts import Artifact
from kgfarm.training.registry import ModelRecord, find_model, get_active_model, make_next_version, store_model
from kgfarm.utils.executors import Executor, TaskFailure
from kgfarm.workspace import Workspace
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.embeddings.table.model import validate_vector_size
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import Iri, TripleBuffer

_MODEL_KIND = "operator"
_TRAINING_QUERY = "operator_training"


@dataclass(frozen=True)
class OperatorTrainer:
    """Runs one operator on `run_count` tables of one dataset, and builds a model from the runs."""

    workspace: Workspace
    dataset: EmbeddedTables
    operator: Operator
    run_count: int
    vector_size: int
    reusable_runs: dict[Iri, OperatorRun]

    @classmethod
    def from_dataset(
        cls,
        workspace: Workspace,
        graph: Graph,
        operator: Any,
        dataset: str | os.PathLike[str],
        target: object,
        fraction: float,
        size: int,
        **operator_options: Any,
    ) -> OperatorTrainer:
        if not isinstance(fraction, Real) or not 0 < float(fraction) <= 1:
            raise InputError(f"fraction must be a number in (0, 1], got {fraction!r}.")
        embedded = load_embedded_tables(graph, str(dataset))
        if len(embedded.tables) < MIN_RUNS:
            raise InputError(
                f"dataset {str(dataset)!r} must have at least {MIN_RUNS} tables, got {len(embedded.tables)}. "
                "Put similar tables in one directory, and ingest it."
            )
        columns = graph.select_rows("columns", table=embedded.tables[0].iri)
        last_column = max(columns, key=lambda row: row.position).column if columns else None
        operator = create_operator(operator, target, last_column, **operator_options)
        run_count, size = max(MIN_RUNS, round(fraction * len(embedded.tables))), validate_vector_size(size)
        return cls(workspace, embedded, operator, run_count, size, find_reusable_runs(graph, operator, embedded.tables))

    @property
    def vectors(self) -> np.ndarray:
        return self.dataset.vectors[:, : self.vector_size]

    @property
    def reusable_indices(self) -> list[int]:
        """The indices of the tables that need no new run."""
        return [index for index, table in enumerate(self.dataset.tables) if table.iri in self.reusable_runs]

    def fit(self, indices: Sequence[int], executor: Executor | None, progress: bool) -> tuple[OperatorModel, list[Any]]:
        """Run the operator on the tables at `indices`. Return the model and the query rows that it was trained on."""
        tables = [self.dataset.tables[index] for index in indices]
        labels = {self.dataset.tables[index].iri: self.dataset.labels[index] for index in indices}
        runs = [self.reusable_runs.get(table.iri) or OperatorRun(table) for table in tables]
        runs = execute_runs(self.workspace, self.operator, runs, executor, progress)
        failures = {labels[run.table.iri]: f"{run.error_type}: {run.error_message}" for run in runs if run.error_type}
        table_by_run = {run.get_iri(self.operator): run.table for run in runs}
        rows = self.workspace.read().select_rows(_TRAINING_QUERY, run=table_by_run)
        rows = sorted(rows, key=lambda row: labels[row.table])
        if len(rows) < MIN_RUNS:
            hint = f"{describe_failures(self.operator.spec, failures)} Fix that, or select" if failures else "Select"
            raise KGFarmError(f"A model needs {MIN_RUNS} successful runs, got {len(rows)}. {hint} more tables.")
        table_features = [json.loads(row.features) for row in rows]
        feature_names = meta_features.find_common_feature_names(table_features)
        feature_names["statistics"] = list(filter(self.operator.spec.allows_statistic, feature_names["statistics"]))
        vectors = decode_vectors(row.embedding for row in rows)[:, : self.vector_size].astype(np.float64)
        model = OperatorModel(
            spec=self.operator.spec,
            dataset_iri=str(tables[0].dataset),
            tables=[labels[row.table] for row in rows],
            table_fingerprints=[_make_table_fingerprint(table_by_run[row.run]) for row in rows],
            values=np.array([row.value for row in rows], np.float64),
            feature_names=feature_names,
            features=meta_features.to_feature_matrices(table_features, feature_names) | {"embedding": vectors},
            runs=sum(run.seconds is not None for run in runs if run.table.iri not in self.reusable_runs),
            failures=failures,
        )
        return model, rows

    def register_model(self, model: OperatorModel, rows: list[Any]) -> str:
        """Store `model` and return its IRI, or the active version's IRI if that was trained on the same `rows`."""
        operator, table = self.operator, self.dataset.tables[0]
        suffix = make_fingerprint(operator.iri, table.dataset, self.vector_size)[:6]
        name = f"{operator.spec.name}-{table.dataset_name.rpartition('/')[2]}-{suffix}"
        record = ModelRecord.from_training_rows(
            name, _MODEL_KIND, _TRAINING_QUERY, rows, model.metrics, method=model.method, encoder=NUMTAB_VERSION
        )
        properties = {
            "farm:modelsOperator": operator.iri,
            "farm:modelsDataset": table.dataset,
            "farm:learnedFromRun": [row.run for row in rows],
            "farm:hasSignal": model.has_signal,
        }
        with self.workspace.write() as graph:
            active_model = get_active_model(graph, name)
            if active_model and active_model.is_reusable_for(record, self.workspace):
                return str(active_model.iri)
            triples = TripleBuffer()
            triples.add(make_next_version(graph, record).iri, "farm:OperatorModel", properties)
            return str(store_model(self.workspace, graph, record, model.to_artifact(), triples.lines).iri)


def _make_table_fingerprint(table: TableRecord) -> str:
    return make_fingerprint(table.iri, hash_table_content(table))


def load_operator_model(workspace: Workspace, graph: Graph, name: str) -> OperatorModel:
    record = find_model(graph, str(name))
    if record.kind != _MODEL_KIND:
        raise InputError(f"The model {record.label} must be of kind {_MODEL_KIND!r}, got {record.kind!r}.")
    model = OperatorModel.from_artifact(Artifact.load(record.get_artifact_path(workspace)), str(record.iri))
    if (record.encoder, model.spec.feature_version) != (NUMTAB_VERSION, meta_features.META_FEATURE_VERSION):
        raise KGFarmError(
            f"{record.label} was built with another table encoder ({record.encoder}) or another release. "
            "Ingest its dataset and model the operator again. Runs that are still valid are reused."
        )
    return model


def _load_meta_features(spec: OperatorSpec, table: TableRecord) -> meta_features.MetaFeatures | None:
    frame = table.load()
    return spec.compute_meta_features(frame) if spec.target is None or spec.target in frame else None


def estimate_tables(graph: Graph, model: OperatorModel, executor: Executor | None, progress: bool) -> pd.DataFrame:
    """Return a row for each table of the model's dataset: its run's output if still valid, else a prediction."""
    dataset = load_embedded_tables(graph, model.dataset_iri)
    value_by_fingerprint = dict(zip(model.table_fingerprints, model.values, strict=True))
    values = np.array([value_by_fingerprint.get(_make_table_fingerprint(table), np.nan) for table in dataset.tables])
    estimates = pd.DataFrame({"table": dataset.labels, "value": values, "low": values, "high": values})
    estimates = estimates.assign(ran=~np.isnan(values), unlike_lake=False)
    for index in np.flatnonzero(estimates["ran"]):
        dataset.tables[index].check_unchanged()  # The file may have changed since the last ingest.
    pending_tables = [dataset.tables[index] for index in np.flatnonzero(~estimates["ran"])]
    index_by_iri = {table.iri: index for index, table in enumerate(dataset.tables)}
    table_features, title = {}, "estimating" if progress else None
    for table, result in map_with_progress(_load_meta_features, model.spec, pending_tables, executor, title):
        if isinstance(result, TaskFailure):
            raise KGFarmError(f"Table {table.name!r} cannot be estimated. {result.reason}")
        if result:
            table_features[index_by_iri[table.iri]] = result
    if indices := sorted(table_features):
        predictions = model.predict_batch(dataset.vectors[indices], [table_features[index] for index in indices])
        for column in ("value", "low", "high", "unlike_lake"):
            estimates.loc[indices, column] = [getattr(prediction, column) for prediction in predictions]
    return estimates
