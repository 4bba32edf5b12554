"""Commands about table embeddings and operator models."""

import json
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, make_k_option, open_farm, table_or_file_argument
from kglids_ingest.errors import InputError
lazy from kgfarm.cli.table_io import read_table


@frame_command("predict")
@click.argument("tables", nargs=-1, metavar="[TABLE]...", help="Files or table names.  [default: the dataset's tables]")
@click.option("--operator", metavar="NAME", help="A built-in operator such as mlp_regressor, or MODULE:FUNCTION.")
@click.option("--dataset", metavar="NAME", help="Ingested dataset on whose tables the operator is run.")
@click.option("--target", metavar="COLUMN", help="Column that the operator predicts or aggregates.")
@click.option("--model", metavar="NAME", help="Use this registered model, and do not run an operator.")
@click.option("--fraction", default=0.2, show_default=True, help="Fraction of the dataset's tables to run it on.")
@click.option(
    "--selection",
    type=click.Choice(["cosine", "euclidean", "kmeans", "random"]),
    help="Fit one model per TABLE, on the tables that this method selects.  [default: one model for the dataset]",
)
@click.option("--parameters", metavar="JSON", default="{}", help='Operator arguments, such as {"max_iter": 50}.')
@click.option("--version", metavar="TEXT", help="Version of MODULE:FUNCTION. Without one, its runs are not reused.")
def predict_operator(
    tables: tuple[str, ...],
    operator: str | None,
    dataset: str | None,
    model: str | None,
    selection: str | None,
    parameters: str,
    **options: Any,
) -> pd.DataFrame:
    """Estimate an operator's output for tables, with a 90% interval."""
    if any((operator, dataset, selection)) if model else not (operator and dataset):
        raise click.UsageError("Specify either --operator and --dataset, or only --model.")
    if selection and not tables:
        raise click.UsageError("--selection requires at least one TABLE.")
    farm, frames = open_farm(), [read_table(table) for table in tables]
    if operator and dataset:
        options.update(operator=_resolve_operator(operator), dataset=dataset, parameters=_parse_parameters(parameters))
    if selection:
        predictions = [farm.predict_operator(frame, selection=selection, progress=True, **options) for frame in frames]
    else:
        operator_model = farm.load_model(model) if model else farm.model_operator(progress=True, **options)
        click.echo(f"{operator_model!r}\n{operator_model.iri}", err=True)
        if not tables:
            return farm.estimate_tables(operator_model, progress=True)
        predictions = [operator_model.predict(frame) for frame in frames]
    fields = ["value", "low", "high", "has_signal", "unlike_lake", "neighbours"]
    columns = {field: [getattr(prediction, field) for prediction in predictions] for field in fields}
    return pd.DataFrame({"table": tables} | columns)


def _resolve_operator(operator: str) -> str | Callable[..., float]:
    try:
        return resolve_name(operator) if ":" in operator else operator
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(f"{operator} cannot be imported ({error}). Add its directory to PYTHONPATH.") from error


def _parse_parameters(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f'--parameters must be JSON such as {{"max_iter": 50}}, got {text!r} ({error}).') from error


@frame_command("similar-tables")
@table_or_file_argument
@make_k_option()
@click.option("--dataset", metavar="NAME", help="Search only this dataset.")
def list_similar_tables(table: str, k: int, dataset: str | None) -> pd.DataFrame:
    """List the tables whose embeddings are most similar to a table's."""
    return open_farm().similar_tables(read_table(table) if Path(table).is_file() else table, k, dataset)


@frame_command("map")
@click.argument("dataset", required=False, help="Dataset name or directory.  [default: all datasets]")
def map_tables(dataset: str | None) -> pd.DataFrame:
    """Project the table embeddings onto two dimensions."""
    return open_farm().map_tables(dataset)


@frame_command("runs")
def list_runs() -> pd.DataFrame:
    """List the stored operator runs, including failed ones."""
    return open_farm().get_operator_runs()
