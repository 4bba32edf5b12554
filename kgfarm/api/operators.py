"""Table similarity, and the steps that fit an operator model."""

import warnings
from collections.abc import Hashable

import pandas as pd

from kgfarm.api.validation import StrPath
from kgfarm.catalog.tables import get_tables
from kgfarm.graph import Graph
from kgfarm.utils.executors import Executor
lazy from kgfarm.operators.embeddings import embed_frame, load_embedded_tables, read_table_vectors
lazy from kgfarm.operators.model import OperatorModel, OperatorWarning, Prediction, embed_operator_input
lazy from kgfarm.operators.table_selection import TableSelector, select_covering_tables, select_tables
lazy from kgfarm.operators.training import OperatorTrainer


def list_similar_tables(graph: Graph, table: str | pd.DataFrame, k: int, dataset: StrPath | None) -> pd.DataFrame:
    record = get_tables(graph).find(table) if isinstance(table, str) else None
    vector = read_table_vectors(graph, [record])[0] if record else embed_frame(table)
    return load_embedded_tables(graph, dataset).find_most_similar(vector, k, exclude=record)


def fit_dataset_model(trainer: OperatorTrainer, seed: int, executor: Executor | None, progress: bool) -> OperatorModel:
    """Fit and register a model on runs over tables that cover the trainer's dataset."""
    table_indices = select_covering_tables(trainer.vectors, trainer.run_count, seed, trainer.reusable_indices)
    model, training_rows = trainer.fit(table_indices, executor, progress)
    model.iri = trainer.register_model(model, training_rows)
    _emit_warnings(model)
    return model


def predict_from_selected_tables(
    trainer: OperatorTrainer,
    df: pd.DataFrame,
    target: Hashable,
    selection: str | TableSelector,
    executor: Executor | None,
    progress: bool,
) -> Prediction:
    """Predict the output for `df` with an unregistered model of the runs on the tables that `selection` returns."""
    vector = embed_operator_input(target, df)[: trainer.vector_size]
    table_indices = select_tables(selection, trainer.vectors, vector, trainer.run_count)
    model, _ = trainer.fit(table_indices, executor, progress)
    _emit_warnings(model)
    return model.predict(df)


def list_runs(graph: Graph) -> pd.DataFrame:
    runs = graph.select_frame("operator_runs")
    runs["table"] = runs["table"].map(get_tables(graph).get_label)
    runs = runs.drop(columns=["run", "operator", "features"]).rename(columns={"name": "operator"})
    return runs.sort_values(["operator", "table"], ignore_index=True)


def _emit_warnings(model: OperatorModel) -> None:
    for note in model.notes:
        warnings.warn(note, OperatorWarning, stacklevel=4)
