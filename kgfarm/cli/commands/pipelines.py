"""Commands about notebooks and scripts."""

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, make_k_option, open_farm, table_argument

_pipeline_argument = click.argument("pipeline", required=False, help="Pipeline name.  [default: all pipelines]")
_table_option = click.option("--table", metavar="TABLE", help="List only the columns of this table.")


@frame_command("pipelines")
@click.option("--library", metavar="NAME", help="Filter by an import path, such as xgboost or sklearn.svm.SVC.")
@click.option("--tag", metavar="TAG", help="Filter by a metadata tag.")
def list_pipelines(library: str | None, tag: str | None) -> pd.DataFrame:
    """List the notebooks and scripts."""
    return open_farm().get_pipelines(library=library, tag=tag)


@frame_command("best-pipelines")
@click.argument("dataset", help="Dataset or table name.")
@make_k_option()
def list_best_pipelines(dataset: str, k: int) -> pd.DataFrame:
    """Rank the pipelines that read a dataset or table by votes and score."""
    return open_farm().get_best_pipelines(dataset, k)


@frame_command("libraries")
@make_k_option()
def list_libraries(k: int) -> pd.DataFrame:
    """Rank libraries by the number of pipelines that use them."""
    return open_farm().get_top_libraries(k)


@frame_command("estimators")
@click.argument("dataset", required=False, help="Dataset or table name.  [default: all datasets]")
def list_estimators(dataset: str | None) -> pd.DataFrame:
    """List the estimators that pipelines train, with their hyperparameters."""
    return open_farm().get_estimators(dataset)


@frame_command("who-uses")
@table_argument
@click.argument("column", required=False, help="Column name.  [default: all columns]")
def list_column_users(table: str, column: str | None) -> pd.DataFrame:
    """List the statements that use a table's columns."""
    return open_farm().get_column_users(table, column)


@frame_command("operations")
@_pipeline_argument
@_table_option
def list_operations(pipeline: str | None, table: str | None) -> pd.DataFrame:
    """List the operations that pipelines apply to each column."""
    return open_farm().get_operations(pipeline, table)


@frame_command("usage")
@_pipeline_argument
@_table_option
def list_feature_usage(pipeline: str | None, table: str | None) -> pd.DataFrame:
    """List each pipeline's target, selected and discarded columns."""
    return open_farm().get_feature_usage(pipeline, table)


@frame_command("leaks")
@_pipeline_argument
def list_leaks(pipeline: str | None) -> pd.DataFrame:
    """List the statements that leak test rows or the target into a model."""
    return open_farm().find_leaks(pipeline)
