"""The `KGFarm` class: signatures, docstrings and delegation."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

lazy import numpy as np
lazy import pandas as pd

from kgfarm.api.query_logger import QueryLogger, with_query_logger
from kgfarm.api.validation import (
    StrPath,
    make_argument_error,
    validate_count,
    validate_ingest_arguments,
    validate_model_names,
    validate_option_names,
    validate_path,
    validate_sparql,
)
from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.query_parameters import resolve_parameters
from kgfarm.graph import Graph
from kgfarm.graph.http_client import SparqlClient
from kgfarm.graph.results import to_frame
from kgfarm.training.registry import get_models, get_queryable_graph
from kgfarm.utils.executors import DaskExecutor, Executor, LocalExecutor
from kgfarm.workspace import Workspace
lazy from kgfarm import ingest
lazy from kgfarm.api import enrichment, listings, operators, pipelines, synthesis, training
lazy from kgfarm.catalog.keys.corrections import Correction, find_correction, make_ungroup_correction
lazy from kgfarm.catalog.keys.join_paths import JoinableTable, JoinStep, find_join_path, find_joinable_tables
lazy from kgfarm.catalog.keys.profiles import Catalog
lazy from kgfarm.catalog.keys.reporting import KEY_LISTING_COLUMNS, list_corrections, list_keys, resolve_keys
lazy from kgfarm.catalog.search import search_catalog
lazy from kgfarm.catalog.times.corrections import make_delay_correction, make_event_time_correction
lazy from kgfarm.catalog.views import corrections
lazy from kgfarm.catalog.views.feast_export import ExportedView, export_feature_views
lazy from kgfarm.catalog.views.feature_search import FeatureMatch, find_entity_features
lazy from kgfarm.catalog.views.model import find_view
lazy from kgfarm.enrich.arguments import JoinArguments
lazy from kgfarm.enrich.join import Join
lazy from kgfarm.ingest import IngestReport
lazy from kgfarm.ingest.keys import apply_corrections
lazy from kgfarm.operators.embeddings import embed_columns, embed_frame, load_embedded_tables
lazy from kgfarm.operators.model import OperatorModel, Prediction
lazy from kgfarm.operators.table_selection import TableSelector
lazy from kgfarm.operators.training import OperatorTrainer, estimate_tables, load_operator_model
lazy from kgfarm.prepare import Preparer, recommendations
lazy from kgfarm.prepare.gain_measurement import measure_gains
lazy from kgfarm.prepare.steps import Step
lazy from kgfarm.synthesis.feature_set import FeatureSet
lazy from kgfarm.synthesis.labels import create_labels
lazy from kgfarm.utils.dataframe_validation import validate_frame
lazy from kglids_ingest.embeddings.table.model import validate_vector_size

type ColumnNames = str | Sequence[str] | None


class KGFarm:
    """A knowledge graph of tables and notebooks that finds, joins and prepares features.

    A table or pipeline is named by its path within its source or by any unambiguous suffix of that path
    (`shop/orders.csv`, `orders`), with a `source:` prefix if needed. Parameters of type DataFrame also accept
    Polars, Arrow, Dask and PySpark frames. Each call reads the latest ingest, whichever process wrote it.

    Parameters
    ----------
    workspace : str or path-like, optional
        Directory of the graph, created by the first write. Defaults to `$KGFARM_WORKSPACE`, else `./.kgfarm`.
    endpoint : str, optional
        Query URL of a SPARQL store for the graph. The workspace then contains only model artifacts and sketches.
    update_endpoint : str, optional
        Update URL of that store. By default it is derived from `endpoint`.
    timeout : float, default=300
        Timeout in seconds for each request to that store.
    scheduler : str or distributed.Client, optional
        Dask scheduler address or client. The tasks of local worker processes then run on that cluster.

    Attributes
    ----------
    workspace : Workspace
        The open workspace. `workspace.directory` is its absolute path.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        endpoint: str | None = None,
        update_endpoint: str | None = None,
        timeout: float = 300,
        scheduler: Any = None,
    ) -> None:
        if workspace is not None:
            validate_path("workspace", workspace)
        self.workspace = Workspace(workspace, SparqlClient(endpoint, update_endpoint, timeout) if endpoint else None)
        self._dask_executor = None if scheduler is None else DaskExecutor(scheduler)

    def __repr__(self) -> str:
        return f"KGFarm({str(self.workspace.directory)!r})"

    def _read_graph(self, show_query: bool = False) -> Graph:
        """Return the latest revision. Each method reads only one, so that its results are consistent."""
        graph = get_queryable_graph(self.workspace.read())
        return QueryLogger(graph) if show_query else graph

    def _read_catalog(self, show_query: bool = False) -> Catalog:
        return Catalog.from_graph(self.workspace, self._read_graph(show_query))

    def _get_workspace(self, show_query: bool) -> Workspace:
        return with_query_logger(self.workspace) if show_query else self.workspace

    def _get_executor(self, workers: int | None) -> Executor:
        return self._dask_executor or LocalExecutor(workers)

    def _record_key_verdict(self, verdict: str, *key_arguments: Any) -> None:
        keys = resolve_keys(self._read_catalog(), *key_arguments)
        apply_corrections(self.workspace, [Correction.from_key(key_columns, verdict) for key_columns in keys])

    # Ingest and sources

    def ingest(
        self, *paths: StrPath, name: str | None = None, workers: int | None = None, progress: bool = True
    ) -> IngestReport:
        """Synchronize the graph with directories, files or databases in one write, without executing their code.

        Parameters
        ----------
        *paths : str or path-like
            Directories, files, fsspec URLs or database URLs without a password. Each directory or server becomes a
            source. Only changed tables and files are read again.
        name : str, optional
            Name of the source, for a single path. Defaults to the directory name.
        workers : int, optional
            Number of worker processes. Defaults to one per CPU core. Ignored with a `scheduler`.
        progress : bool, default=True
            Whether to show a progress bar.

        Returns
        -------
        IngestReport
            The counts `tables`, `pipelines`, `unchanged` and `removed`, and the frames `skipped` and `notes`.
        """
        validate_ingest_arguments(paths, name)
        return ingest.ingest_paths(self.workspace, paths, name, self._get_executor(workers), progress)

    def get_sources(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the ingested directories and servers.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `source`, `path`.
        """
        return self._read_graph(show_query).select_frame("sources")[["name", "path"]].rename(columns={"name": "source"})

    def move_source(self, source: str, path: StrPath) -> None:
        """Update the path of a source whose directory has moved, keeping its IRIs and corrections.

        Parameters
        ----------
        source : str
            Source name, as listed by `get_sources`.
        path : str or path-like
            New directory. It must contain at least one of the source's files.
        """
        ingest.move_source(self.workspace, source, validate_path("path", path))

    def forget_source(self, source: str) -> None:
        """Remove a source's triples from the graph. Its files are not modified.

        Parameters
        ----------
        source : str
            Source name, as listed by `get_sources`.
        """
        ingest.remove_source(self.workspace, source)

    def export_graph(self, path: StrPath) -> None:
        """Write the graph, corrections and models to one RDF file.

        Parameters
        ----------
        path : str or path-like
            Output file, with the suffix `.nq` (N-Quads) or `.trig` (TriG).
        """
        ingest.export_graph(self.workspace, Path(validate_path("path", path)).expanduser())

    def import_graph(self, path: StrPath) -> None:
        """Add an exported graph to this workspace.

        Parameters
        ----------
        path : str or path-like
            File written by `export_graph`.

        Raises
        ------
        KGFarmError
            If the file is truncated, has a newer format or conflicts with existing triples. Nothing is imported.
        """
        ingest.import_graph(self.workspace, Path(validate_path("path", path)).expanduser())

    def compact(self) -> None:
        """Reclaim the disk space of deleted and replaced triples, and clear the caches."""
        ingest.compact_workspace(self.workspace)

    # Queries

    def query(self, sparql: str, *, show_query: bool = False) -> pd.DataFrame:
        """Run a read-only SPARQL query.

        Parameters
        ----------
        sparql : str
            Text of a SELECT, ASK, CONSTRUCT or DESCRIBE query. KGFarm's prefixes are predeclared.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            One typed column per variable.
        """
        return self._read_graph(show_query).query(validate_sparql(sparql))

    def named_query(self, name: str, *, show_query: bool = False, **parameters: Any) -> pd.DataFrame:
        """Run a named query.

        Parameters
        ----------
        name : str
            Query name, as listed by `get_queries`.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.
        **parameters : object
            A value or a list of values for each query parameter. Pass tables and pipelines by name.

        Returns
        -------
        DataFrame
            One typed column per variable.
        """
        graph = self._read_graph(show_query)
        return graph.select_frame(name, **resolve_parameters(graph, name, parameters))

    def get_queries(self) -> pd.DataFrame:
        """List the named queries.

        Returns
        -------
        DataFrame
            Columns: `name`, `version`, `parameters` (optional ones in brackets), `description`.
        """
        return listings.list_queries()

    # Tables

    def get_tables(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the ingested tables.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `source`, `dataset`, `path`, the counts `rows` and `columns`, and `group` (the name of
            the table's group, or null).
        """
        return listings.list_tables(self._read_graph(show_query))

    def get_columns(self, table: str | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """List column profiles.

        Parameters
        ----------
        table : str, optional
            Table name. Defaults to all tables.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `column`, `type`, the counts `missing` and `distinct`, `min`, `max`, `median`,
            `identifier`, `categorical`, `description` (the comment in a database).
        """
        return listings.list_columns(self._read_graph(show_query), table)

    def load_table(self, table: str, *, show_query: bool = False) -> pd.DataFrame:
        """Read an ingested table from its file.

        Parameters
        ----------
        table : str
            Name of a table, or of a table group, whose members are concatenated in natural order of their names.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            The rows, with the column types of the table's profile.

        Raises
        ------
        KGFarmError
            If the file was modified or deleted after its last ingest.
        """
        return get_logical_tables(self._read_graph(show_query)).find_exact(table).load()

    def search(self, text: str, k: int = 50, *, show_query: bool = False) -> pd.DataFrame:
        """Search the names of datasets, tables, columns, entities and pipelines.

        Parameters
        ----------
        text : str
            Search terms. Plurals, synonyms, abbreviations and misspellings also match.
        k : int, default=50
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Best match first. Columns: `kind`, `name`, `table`, `score`.
        """
        matches = search_catalog(self.workspace, self._read_graph(show_query), text, validate_count("k", k))
        return to_frame(["kind", "name", "table", "score"], matches)

    def get_similar_columns(self, table: str, *, show_query: bool = False) -> pd.DataFrame:
        """List the columns of other tables that are similar to a table's columns.

        Parameters
        ----------
        table : str
            Table name.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `column`, `kind` ("content" or "semantic"), `other_table`, `other_column`, `score`.
        """
        return listings.list_similar_columns(self._read_graph(show_query), table)

    def recommend_unionable_tables(self, table: str, k: int = 10, *, show_query: bool = False) -> pd.DataFrame:
        """Rank other tables by how well their columns match a table's columns.

        Parameters
        ----------
        table : str
            Table name.
        k : int, default=10
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Best match first. Columns: `table`, `score`, `matched_columns`.
        """
        graph = self._read_graph(show_query)
        return listings.list_unionable_tables(self.workspace, graph, table, validate_count("k", k))

    # Pipelines

    def get_pipelines(
        self, *, library: str | None = None, tag: str | None = None, show_query: bool = False
    ) -> pd.DataFrame:
        """List the ingested notebooks and scripts.

        Parameters
        ----------
        library : str, optional
            List only the pipelines that use this import path, such as "xgboost" or "sklearn.svm.SVC".
        tag : str, optional
            List only the pipelines that have this tag in their metadata.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `dataset` (that of the first table read), `statements` (a count), `tables`,
            `author`, `votes`, `score`, `tags`.
        """
        return pipelines.list_pipelines(self._read_graph(show_query), library, tag)

    def get_best_pipelines(self, dataset: str, k: int = 10, *, show_query: bool = False) -> pd.DataFrame:
        """Rank the pipelines that read a dataset or table by votes, then by score.

        Parameters
        ----------
        dataset : str
            Dataset or table name.
        k : int, default=10
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            The columns of `get_pipelines`.
        """
        return pipelines.list_best_pipelines(self._read_graph(show_query), dataset, validate_count("k", k))

    def get_top_libraries(self, k: int = 10, *, show_query: bool = False) -> pd.DataFrame:
        """Rank libraries by the number of pipelines that use them.

        Parameters
        ----------
        k : int, default=10
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `library`, `pipelines` (a count).
        """
        return self._read_graph(show_query).select_frame("top_libraries").head(validate_count("k", k))

    def get_estimators(self, dataset: str | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """List the estimators that pipelines train, with their hyperparameters.

        Parameters
        ----------
        dataset : str, optional
            List only those of the pipelines that read this dataset or table.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `estimator`, `parameter`, `value` (as a string).
        """
        return pipelines.list_estimators(self._read_graph(show_query), dataset)

    def get_column_users(self, table: str, column: str | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """List the statements that use a table's columns.

        Parameters
        ----------
        table : str
            Table name.
        column : str, optional
            Column name. Defaults to all columns of the table.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `cell`, `line`, `column`, `code`.
        """
        return pipelines.list_column_users(self._read_graph(show_query), table, column)

    def get_operations(
        self, pipeline: str | None = None, table: str | None = None, *, show_query: bool = False
    ) -> pd.DataFrame:
        """List the cleaning and transformation operations that pipelines apply to each column.

        Parameters
        ----------
        pipeline : str, optional
            Pipeline name. Defaults to all pipelines.
        table : str, optional
            Table name. Defaults to all tables.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `cell`, `line`, `table`, `column`, `operation`, `kind`.
        """
        return pipelines.select_with_labels(self._read_graph(show_query), "operations", pipeline=pipeline, table=table)

    def get_feature_usage(
        self, pipeline: str | None = None, table: str | None = None, *, show_query: bool = False
    ) -> pd.DataFrame:
        """List the role of each column in the models that pipelines train.

        Parameters
        ----------
        pipeline : str, optional
            Pipeline name. Defaults to all pipelines.
        table : str, optional
            Table name. Defaults to all tables.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `table`, `column`, `role` ("target", "selected" or "discarded").
        """
        return pipelines.list_feature_usage(self._read_graph(show_query), pipeline, table)

    def find_leaks(self, pipeline: str | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """List the statements that leak test rows or the target into a model.

        Parameters
        ----------
        pipeline : str, optional
            Pipeline name. Defaults to all pipelines.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `pipeline`, `cell`, `line`, `kind`, `reason`, `code`.
        """
        return pipelines.select_with_labels(self._read_graph(show_query), "leaks", pipeline=pipeline)

    # Keys and entities

    def get_keys(self, table: str | None = None, *, candidates: bool = False, show_query: bool = False) -> pd.DataFrame:
        """List the foreign keys.

        Parameters
        ----------
        table : str, optional
            List only the keys from and to this table.
        candidates : bool, default=False
            Whether to include the candidates that were not accepted or were rejected.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            One row per column pair. Columns: `key`, `fk_table`, `fk_column`, `pk_table`, `pk_column`, `composite`,
            `confidence`, `containment`, `status`, `evidence`.
        """
        return to_frame(KEY_LISTING_COLUMNS, list_keys(self._read_graph(show_query), table, candidates))

    def get_entities(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the entities and the columns that identify them.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `entity`, `table`, `column`, `home` (the table that defines the entity).
        """
        return listings.list_entities(self._read_catalog(show_query))

    def get_feature_views(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the feature views, one per table group and per table that is in no group.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `feature_view`, `table`, `entities` (the default first), `features`, `event_time`, `recorded_at`,
            `valid_to`, `period` (that of the event time), `status` (`verified`, `unverified` or `unresolved`) and
            `evidence`. A time is a column name, or a list of them if it has several.
        """
        return listings.list_feature_views(self._read_catalog(show_query))

    def get_availability(self, table: str | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """List when the values of each column become available to a row with a cutoff.

        Parameters
        ----------
        table : str, optional
            Table name. Defaults to all tables.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `column`, `time` (the one that governs it), `rule`, `delay`, `availability` (`verified`,
            `unverified`, `unresolved` or `excluded`), `evidence`.
        """
        return listings.list_availability(self._read_catalog(show_query), table)

    def identify_features(
        self, entity: str, target: str | None = None, *, k: int = 50, show_query: bool = False
    ) -> pd.DataFrame:
        """Rank the feature views that describe an entity, directly or through up to two joins.

        The entity's named feature sets come first, with their name in `feature_view` and "feature set" in `via`.

        Parameters
        ----------
        entity : str
            Name of the entity, of one of its columns or of its table.
        target : str, optional
            Column to predict. Views that contain it rank first, and it is excluded from `features`.
        k : int, default=50
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `entity`, `feature_view`, `table`, `key`, `features`, `has_target`, `joins`, `via`, `score`.
        """
        target_name = None if target is None else str(target)
        catalog = self._read_catalog(show_query)
        views = find_entity_features(catalog, str(entity), target_name, validate_count("k", k))
        feature_sets = synthesis.match_feature_sets(catalog, str(entity), target_name)
        return to_frame(FeatureMatch._fields, [*feature_sets, *views][:k])

    def recommend_joinable_tables(self, table: str, k: int = 10, *, show_query: bool = False) -> pd.DataFrame:
        """Rank other tables by the overlap of their values with a table's, whether or not a key links them.

        Parameters
        ----------
        table : str
            Table name.
        k : int, default=10
            Maximum number of results.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `score`, `column`, `other_column`, `containment`.
        """
        matches = find_joinable_tables(self._read_catalog(show_query), table, validate_count("k", k))
        return to_frame(JoinableTable._fields, matches)

    def get_join_path(self, start: str, end: str, *, show_query: bool = False) -> pd.DataFrame:
        """Find the shortest path of foreign keys between two tables.

        Parameters
        ----------
        start, end : str
            Names of the first and the last table.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            One row per join, or empty if there is no path. Columns: `left_table`, `left_on`, `right_table`,
            `right_on`, `confidence`.
        """
        return to_frame(JoinStep._fields, find_join_path(self._read_graph(show_query), start, end))

    def export_feast(self, folder: StrPath, tables: Sequence[str] | None = None) -> pd.DataFrame:
        """Write the feature views and a copy of their data as a Feast repository.

        Parameters
        ----------
        folder : str or path-like
            Output directory. It must be new, empty or an earlier export.
        tables : list of str, optional
            Tables to export. Defaults to all with one row per entity, or per entity and event time.

        Returns
        -------
        DataFrame
            The exported views, with their Feast names. Columns: `feature_view`, `table`, `join_keys`, `features`,
            and `omitted`: the features that become available after their row, which Feast cannot mask.
        """
        output_directory = Path(validate_path("folder", folder)).expanduser()
        return to_frame(ExportedView._fields, export_feature_views(self._read_catalog(), output_directory, tables))

    # Corrections

    def declare_key(
        self, fk_table: Any, fk_column: ColumnNames = None, pk_table: str | None = None, pk_column: ColumnNames = None
    ) -> None:
        """Add a foreign key. Like every correction, it takes effect immediately and persists across ingests.

        Parameters
        ----------
        fk_table : str, Series or DataFrame
            Referencing table. As the only argument: a `key` label, a row or several rows of `get_keys`.
        fk_column : str or list of str, optional
            Referencing column, or columns of a composite key.
        pk_table : str, optional
            Referenced table.
        pk_column : str or list of str, optional
            Referenced column, or columns in the order of `fk_column`.
        """
        self._record_key_verdict("declared", fk_table, fk_column, pk_table, pk_column)

    def confirm_key(
        self, fk_table: Any, fk_column: ColumnNames = None, pk_table: str | None = None, pk_column: ColumnNames = None
    ) -> None:
        """Mark a foreign key as correct.

        Parameters
        ----------
        fk_table : str, Series or DataFrame
            Referencing table. As the only argument: a `key` label, a row or several rows of `get_keys`.
        fk_column : str or list of str, optional
            Referencing column, or columns of a composite key.
        pk_table : str, optional
            Referenced table.
        pk_column : str or list of str, optional
            Referenced column, or columns in the order of `fk_column`.
        """
        self._record_key_verdict("confirmed", fk_table, fk_column, pk_table, pk_column)

    def reject_key(
        self, fk_table: Any, fk_column: ColumnNames = None, pk_table: str | None = None, pk_column: ColumnNames = None
    ) -> None:
        """Mark a foreign key as incorrect, so that discovery never accepts it again.

        Parameters
        ----------
        fk_table : str, Series or DataFrame
            Referencing table. As the only argument: a `key` label, a row or several rows of `get_keys`.
        fk_column : str or list of str, optional
            Referencing column, or columns of a composite key.
        pk_table : str, optional
            Referenced table.
        pk_column : str or list of str, optional
            Referenced column, or columns in the order of `fk_column`.
        """
        self._record_key_verdict("rejected", fk_table, fk_column, pk_table, pk_column)

    def rename_entity(self, entity: str, name: str, *, table: str | None = None) -> None:
        """Rename an entity.

        Parameters
        ----------
        entity : str
            Current entity name. With `table`, the name of its column also works.
        name : str
            New name.
        table : str, optional
            A table that contains the entity, to distinguish entities with the same name.
        """
        correction = corrections.make_entity_name_correction(self._read_catalog(), entity, name, table)
        apply_corrections(self.workspace, [correction])

    def set_entity_column(self, entity: str, column: str, *, table: str | None = None) -> None:
        """Change the column that identifies an entity.

        Parameters
        ----------
        entity : str
            Entity name. With `table`, the name of its current column also works.
        column : str
            A column of the table that defines the entity (`home` in `get_entities`).
        table : str, optional
            A table that contains the entity, to distinguish entities with the same name.
        """
        correction = corrections.make_entity_column_correction(self._read_catalog(), entity, column, table)
        apply_corrections(self.workspace, [correction])

    def set_event_time(
        self,
        view: str,
        event_time: str | Sequence[str] | None,
        recorded_at: str | Sequence[str] | None = None,
        *,
        valid_to: str | Sequence[str] | Literal[False] | None = None,
    ) -> None:
        """Set the time columns of a feature view. Its later dates, tied columns and summaries are still inferred.

        Parameters
        ----------
        view : str
            Feature view or table name.
        event_time : str, list of str or None
            Column with the time at which each row became valid: dates, epochs, or periods such as 2020 and `2020Q1`.
            A list names the parts of one time, such as `["year", "month"]` or `["date", "time"]`. None says that the
            view has no event time, and inherits none through a key.
        recorded_at : str or list of str, optional
            Column with the time at which each row became available. It must differ from `event_time`, and requires it.
        valid_to : str, list of str or False, optional
            Column with the time until which each row applies, or False if there is none. Inferred by default.

        Raises
        ------
        KGFarmError
            If a column is unknown, or its times are unreadable or ambiguous.
        """
        catalog = self._read_catalog()
        table = find_view(catalog.graph, view).table
        apply_corrections(
            self.workspace, [make_event_time_correction(catalog, table, event_time, recorded_at, valid_to)]
        )

    def set_availability_delay(self, table: str, delay: float | timedelta | str, column: str | None = None) -> None:
        """Declare that values become known only some time after the time of their row.

        Parameters
        ----------
        table : str
            Table name.
        delay : float, timedelta or str
            Number of days, or text such as `"8h"` or `"30d"`. It replaces an earlier delay of the same table or column.
        column : str, optional
            The column that is delayed, in addition to any delay of its table. By default, entire rows are.

        Raises
        ------
        KGFarmError
            If the table has no time to which the delay could be added.
        """
        apply_corrections(self.workspace, [make_delay_correction(self._read_catalog(), table, delay, column)])

    def drop_feature_view(self, view: str) -> None:
        """Exclude a view's features from search and enrichment. Its table and keys stay in the graph.

        Parameters
        ----------
        view : str
            Feature view or table name.
        """
        apply_corrections(self.workspace, [corrections.make_drop_view_correction(self._read_catalog(), view)])

    def ungroup_table(self, table: str) -> None:
        """Remove a table from its table group, so that keys, views and joins treat it as a separate table.

        Parameters
        ----------
        table : str
            Name of a member, or of the group to separate all of its members.

        Raises
        ------
        KGFarmError
            If the table is in no group.
        """
        apply_corrections(self.workspace, [make_ungroup_correction(self._read_graph(), table)])

    def get_corrections(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the corrections to keys, entities, feature views, times and table groups.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `correction` (an ID), `kind`, `table`, `subject`, `value`.
        """
        rows = list_corrections(self._read_graph(show_query))
        return to_frame(["correction", "kind", "table", "subject", "value"], rows)

    def undo_correction(self, correction: str) -> None:
        """Remove a correction.

        Parameters
        ----------
        correction : str
            Correction ID, as listed by `get_corrections`.
        """
        apply_corrections(self.workspace, [find_correction(self._read_graph(), correction)], undo=True)

    # Feature synthesis

    def create_labels(
        self,
        entity: str,
        table: str,
        aggregate: str,
        horizon: float | timedelta | str,
        column: str | None = None,
        where: Mapping[str, Any] | str | None = None,
        cutoffs: Any = None,
        active_within: float | timedelta | str | None = None,
    ) -> pd.DataFrame:
        """Label each entity at each cutoff with an aggregate of its events from the cutoff until the horizon ends.

        An entity has a row only if it was known at the cutoff: it had started, or had an event in some table.

        Parameters
        ----------
        entity : str
            Name of the entity, of one of its columns or of its table. If it has several roles in `table`, such as
            origin and destination, pass the column of one.
        table : str
            Table of the events. It may be several foreign keys away from the entity.
        aggregate : {"count", "any", "sum", "mean", "min", "max"}
            Without events, the first three are 0 or False, and the others have no row.
        horizon : float, timedelta or str
            Length of the window, in days or as text such as "30d". The window includes the cutoff, but not its end.
        column : str, optional
            Column of `table` to aggregate. "count" counts its non-null values, and "any" its non-zero ones.
        where : mapping or str, optional
            The events that count: a value or a list of values for each column, or a condition such as
            `"amount > 5 and status == 'paid'"`.
        cutoffs : time, list of times, int or duration, optional
            The cutoffs, their number, or the duration between them. By default, they are the latest midnights that
            are one horizon apart, at most 100.
        active_within : float, timedelta or str, optional
            Keep only the entities that had a row in `table` within this duration before the cutoff.

        Returns
        -------
        DataFrame
            Sorted by cutoff and key. Columns: the entity's key, `cutoff`, `label`.

        Warns
        -----
        UserWarning
            If some of `cutoffs` are dropped, because their windows pass the end of the data.
        """
        column_name, arguments = None if column is None else str(column), (where, cutoffs, active_within)
        return create_labels(self._read_catalog(), str(entity), table, aggregate, horizon, column_name, *arguments)

    def synthesize_features(
        self,
        labels: Any,
        target: str,
        time_column: str | None = None,
        keys: Any = None,
        max_features: int = 200,
        time_budget: float | timedelta | str | None = None,
        name: str | None = None,
        *,
        seed: int = 0,
        progress: bool = True,
    ) -> FeatureSet:
        """Search the ingested tables for the features that predict a target, using only what each cutoff can see.

        Parameters
        ----------
        labels : DataFrame
            Training rows with key columns, the target and optionally a cutoff, such as those of `create_labels`.
        target : str
            Column of `labels` to predict.
        time_column : str, optional
            Column of `labels` with each row's cutoff. Defaults to its only time column, if it has one.
        keys : str, list or mapping, optional
            The key columns, or a mapping of each to an entity's name or to `(table, column)`. By default, the columns
            are matched to entities by their names and values.
        max_features : int, default=200
            Maximum number of features.
        time_budget : float, timedelta or str, optional
            Duration after which the search returns what it has found. A number is in seconds.
        name : str, optional
            Register the result in the graph as the next version of this name.
        seed : int, default=0
            Seed of the samples. Without `time_budget`, the same seed gives the same features.
        progress : bool, default=True
            Whether to show a progress bar.

        Returns
        -------
        FeatureSet
        """
        request = synthesis.make_request(target, time_column, keys, max_features, time_budget, seed, progress)
        return synthesis.synthesize_feature_set(self._read_catalog(), labels, request, name)

    def load_feature_set(self, name_or_path: StrPath, *, version: int | None = None) -> FeatureSet:
        """Load a feature set from the graph or from a file.

        Parameters
        ----------
        name_or_path : str or path-like
            A name from `get_feature_sets`, or a file that `FeatureSet.save` wrote, in any workspace with its tables.
        version : int, optional
            Version of the name. Defaults to the latest.

        Returns
        -------
        FeatureSet
        """
        return synthesis.load_feature_set(self.workspace, self._read_graph(), name_or_path, version)

    def get_feature_sets(self, *, show_query: bool = False) -> pd.DataFrame:
        """List every version of the named feature sets.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `name`, `version`, the lists `entities` and `keys`, `time_column`, `target`, `features` (a count),
            and the validation's `metric` and `score`.
        """
        return synthesis.list_feature_sets(self._read_graph(show_query))

    # Enrichment

    def search_enrichment_options(
        self,
        df: pd.DataFrame,
        target: Any = None,
        *,
        k: int = 50,
        freshness: Any = None,
        left_time: Hashable | None = None,
        as_of: Any = None,
        timezone: Any = None,
        show_query: bool = False,
    ) -> pd.DataFrame:
        """Rank the joins that add features to a frame.

        Parameters
        ----------
        df : DataFrame
            Rows to enrich. They need not be ingested.
        target : column label or array-like, optional
            Column to predict, or one value per row. The top 20 options are then ranked by their measured `gain`,
            forward in time if the rows have times, and columns that determine the target are excluded.
        k : int, default=50
            Maximum number of results.
        freshness, left_time, as_of, timezone : optional
            As in `enrich`. They apply to the joins that measure `gain`.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `feature_view`, `left_on`, `right_on`, `coverage`, `features`, `score`, `kind`,
            `event_time`; for a path of up to four keys `via`, `via_on`, `via_to`, `via_kind`; `excluded`, which maps
            each column that would leak to the reason; and with a target `gain`. The reasons of options that are
            omitted altogether are in `attrs["excluded"]`, by table.
        """
        arguments = JoinArguments.from_arguments(left_time, as_of, freshness, timezone)
        catalog = self._read_catalog(show_query)
        return enrichment.list_options(catalog, df, target, arguments, validate_count("k", k))

    def enrich(
        self,
        df: pd.DataFrame,
        option: Any,
        freshness: Any = None,
        left_time: Hashable | None = None,
        as_of: Any = None,
        *,
        timezone: Any = None,
        windows: Any = None,
        aggregates: Any = None,
        drop_stale: bool = False,
        show_query: bool = False,
    ) -> pd.DataFrame:
        """Join a table's features to a frame, using no value that is later than a row's cutoff time.

        Parameters
        ----------
        df : DataFrame
            Rows to enrich. They need not be ingested.
        option : Series, mapping or str
            A row of `search_enrichment_options` or `identify_features`, a mapping of its fields, or a table name.
        freshness : float, timedelta or str, optional
            Maximum age of a value (days, or text such as "6h"), and the window of aggregates. Older values are null.
        left_time : column label or list, optional
            Column with each row's cutoff, or its parts. Without it and `as_of`, the only time of `df` is used.
        as_of : str or datetime, optional
            Cutoff time for all rows. With `left_time`, the earlier of the two applies.
        timezone : str or tzinfo, optional
            Time zone of naive timestamps. Required to compare them with zone-aware ones.
        windows : list of float, timedelta or str, optional
            Windows of an aggregate, in place of `freshness`. "all" is the whole history.
        aggregates : list of str, optional
            Among "count", "mean", "sum", "min", "max", "last", "distinct", "std" and "median".
        drop_stale : bool, default=False
            Whether to remove the rows whose match is older than `freshness`.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            `df` with the new columns. `attrs["enrichment"]` has `table`, `kind`, `left_time` and `columns`; the row
            counts `matched`, `stale`, `missing` and `ambiguous`; the `times` that governed each column; the columns
            that are `unverified`; and the `excluded` columns of the table, each with its reason.
        """
        arguments = JoinArguments.from_arguments(left_time, as_of, freshness, timezone, windows, aggregates)
        return enrichment.enrich_frame(self._read_catalog(show_query), df, option, arguments, drop_stale)

    def plan_join(
        self,
        df: pd.DataFrame,
        option: Any,
        freshness: Any = None,
        left_time: Hashable | None = None,
        as_of: Any = None,
        *,
        timezone: Any = None,
        windows: Any = None,
        aggregates: Any = None,
        show_query: bool = False,
    ) -> Join:
        """Plan the join that `enrich` would run, and load the rows of its tables.

        Parameters
        ----------
        df : DataFrame
            Rows from which the join columns and the time column are inferred.
        option : Series, mapping or str
            As in `enrich`.
        freshness, left_time, as_of, timezone, windows, aggregates : optional
            As in `enrich`.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        Join
            Its `apply(frame, drop_stale=False)` enriches any pandas frame that has the columns of `df`.
        """
        arguments = JoinArguments.from_arguments(left_time, as_of, freshness, timezone, windows, aggregates)
        return enrichment.plan_option(self._read_catalog(show_query), df, option, arguments).take_snapshot()

    # Preparation

    def recommend_cleaning_operations(self, df: pd.DataFrame, *, show_query: bool = False) -> pd.DataFrame:
        """Rank alternative cleaning operations, each of which leaves no missing values.

        Parameters
        ----------
        df : DataFrame
            Table to clean.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `operation`, `columns`, `confidence`, `evidence`, `parameters`.
        """
        return recommendations.recommend_cleaning(df, self._get_workspace(show_query))

    def clean(self, df: pd.DataFrame, recommendation: Any, return_step: bool = False) -> Any:
        """Apply one cleaning operation.

        Parameters
        ----------
        df : DataFrame
            Table to clean.
        recommendation : Series, DataFrame or str
            A row of `recommend_cleaning_operations`, its full result (the first row is used), or an operation name.
        return_step : bool, default=False
            Whether to also return the fitted step, whose `transform` cleans other rows in the same way.

        Returns
        -------
        DataFrame or tuple of (DataFrame, Step)
            The cleaned table, and the fitted step if `return_step` is True.
        """
        first_row = recommendation.head(1) if getattr(recommendation, "ndim", 1) == 2 else recommendation
        cleaned, step = recommendations.apply_recommendation(df, first_row, None, self.workspace)
        return (cleaned, step) if return_step else cleaned

    def recommend_data_transformations(
        self, X: pd.DataFrame, y: Any = None, *, estimator: Any = None, show_query: bool = False
    ) -> pd.DataFrame:
        """Recommend a sequence of steps that convert a table to numeric features.

        Parameters
        ----------
        X : DataFrame
            Table to transform.
        y : array-like, optional
            Target values.
        estimator : estimator or {"linear", "knn", "forest", "boosting"}, optional
            Model that the features are for. Defaults to "linear".
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            One row per step, in order. Columns: `operation`, `columns`, `confidence`, `evidence`, `parameters`.
        """
        return recommendations.recommend_transformations(X, y, estimator, self._get_workspace(show_query))

    def apply_transformation(self, X: pd.DataFrame, recommendation: Any, y: Any = None) -> tuple[pd.DataFrame, Step]:
        """Fit and apply recommended transformations.

        Parameters
        ----------
        X : DataFrame
            Table to transform.
        recommendation : Series, DataFrame or str
            One row or several rows of `recommend_data_transformations`, or an operation name.
        y : array-like, optional
            Target values, for supervised steps such as "target_encoder".

        Returns
        -------
        tuple of (DataFrame, Step)
            The transformed table and the fitted step, which is a `Plan` for several rows.
        """
        return recommendations.apply_recommendation(X, recommendation, y, self.workspace)

    def recommend_top_k_features(
        self, X: pd.DataFrame, y: Any, k: int | None = None, *, show_query: bool = False
    ) -> pd.DataFrame:
        """Rank columns by their importance for predicting a target.

        Parameters
        ----------
        X : DataFrame
            Candidate features.
        y : array-like
            Target values.
        k : int, optional
            Maximum number of results. Defaults to all columns.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `feature`, `score`, `leak` (whether the column probably leaks the target), `evidence`.
        """
        max_count = None if k is None else validate_count("k", k)
        return recommendations.recommend_top_features(X, y, max_count, self._get_workspace(show_query))

    def engineer_features(
        self, X: pd.DataFrame, y: Any, estimator: Any = None, **options: Any
    ) -> tuple[pd.DataFrame, Preparer]:
        """Prune uninformative and redundant columns, then transform and select features.

        Parameters
        ----------
        X : DataFrame
            Training rows.
        y : array-like
            Target values.
        estimator : estimator or {"linear", "knn", "forest", "boosting"}, optional
            Model that the features are for. Defaults to "linear".
        **options : object
            Other parameters of `Preparer`, such as `effort`.

        Returns
        -------
        tuple of (DataFrame, Preparer)
            The features and the fitted `Preparer`.
        """
        preparer = Preparer(estimator, self, prune=True)
        validate_option_names(options, preparer.get_params(deep=False).keys() - {"estimator", "farm"})
        return preparer.set_params(**options).fit_transform(X, y), preparer

    # Models

    def train(self, models: str | Iterable[str] = (), *, progress: bool = True) -> pd.DataFrame:
        """Train models on the graph and the bundled training data. Most models require the `train` extra.

        Parameters
        ----------
        models : str or iterable of str, default=()
            Model names. Defaults to all trainable models.
        progress : bool, default=True
            Whether to show a progress bar.

        Returns
        -------
        DataFrame
            The columns of `get_models`, `message` and `status` ("activated", "not activated", "unchanged" or
            "too few labels"). A new model is activated only if it scores at least as well as the active one.
        """
        return training.train_workspace_models(self.workspace, validate_model_names(models), progress)

    def measure(self, budget: int = 40, *, workers: int | None = None, progress: bool = True) -> pd.DataFrame:
        """Measure the gain of operations on the tables that have a known target, as labels for `train`.

        Parameters
        ----------
        budget : int, default=40
            Maximum number of studies, each of one table, target and model family. A later call resumes the rest.
        workers : int, optional
            Number of worker processes. Defaults to one per CPU core. Ignored with a `scheduler`.
        progress : bool, default=True
            Whether to show a progress bar.

        Returns
        -------
        DataFrame
            One row per pending study. Columns: `table`, `target`, `family`, `status` ("measured", "failed" or
            "waiting"), `trials`, `reason`.
        """
        rows = measure_gains(self.workspace, validate_count("budget", budget), self._get_executor(workers), progress)
        return to_frame(["table", "target", "family", "status", "trials", "reason"], rows)

    def get_models(self, *, show_query: bool = False) -> pd.DataFrame:
        """List all model versions with their held-out scores. Version 0 is the pretrained model.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `model`, `version`, `kind`, `method`, `query`, `query_version`, `rows`, `metric`, `value`, the
            baseline scores `majority` and `rule`, `active`, `parent` (the version active at training), `iri`.
        """
        return training.models_to_frame(get_models(self._read_graph(show_query)))

    def activate_model(self, model: str) -> None:
        """Make a model version the active one of its name.

        Parameters
        ----------
        model : str
            `name@version` or an IRI. `name@0` restores the pretrained model.
        """
        training.activate_workspace_model(self.workspace, self._read_graph(), model)

    # Operators

    def embed_table(self, df: pd.DataFrame, size: int = 300) -> np.ndarray:
        """Compute a table's NumTabData2Vec embedding from its values alone.

        Parameters
        ----------
        df : DataFrame
            Table to embed.
        size : {100, 200, 300}, default=300
            Number of dimensions.

        Returns
        -------
        ndarray of shape (size,)
            The embedding.
        """
        return embed_frame(df)[: validate_vector_size(size)]

    def embed_columns(self, df: pd.DataFrame) -> np.ndarray:
        """Compute the CoLR embedding of each column.

        Parameters
        ----------
        df : DataFrame
            Table whose columns to embed.

        Returns
        -------
        ndarray of shape (column_count, 300)
            One row per column.
        """
        return embed_columns(validate_frame(df), self._dask_executor)

    def similar_tables(
        self, table: str | pd.DataFrame, k: int = 10, dataset: StrPath | None = None, *, show_query: bool = False
    ) -> pd.DataFrame:
        """Rank ingested tables by the cosine similarity of their embeddings to a table's.

        Parameters
        ----------
        table : str or DataFrame
            Table name or frame. A named table is excluded from the result.
        k : int, default=10
            Maximum number of results.
        dataset : str or path-like, optional
            Name or directory of the dataset to search. Defaults to all datasets.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `dataset`, `score`.
        """
        return operators.list_similar_tables(self._read_graph(show_query), table, validate_count("k", k), dataset)

    def map_tables(self, dataset: StrPath | None = None, *, show_query: bool = False) -> pd.DataFrame:
        """Project the table embeddings onto their first two principal components.

        Parameters
        ----------
        dataset : str or path-like, optional
            Name or directory of a dataset. Defaults to all datasets.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `table`, `dataset`, `x`, `y`.
        """
        return load_embedded_tables(self._read_graph(show_query), dataset).project_to_2d()

    def model_operator(
        self,
        operator: str | Callable[..., float],
        dataset: StrPath,
        target: Hashable = None,
        fraction: float = 0.2,
        *,
        parameters: Mapping[str, Any] | None = None,
        version: Hashable = None,
        size: int = 300,
        seed: int = 0,
        progress: bool = False,
        show_query: bool = False,
    ) -> OperatorModel:
        """Run an operator on a representative sample of a dataset's tables, and register a model of its output.

        Parameters
        ----------
        operator : str or callable
            A function from a frame to a number, or a built-in: "linear_regression", "mlp_regressor",
            "boosting_regressor", "svm", "mlp_classifier", "boosting_classifier", "mean" or "sum".
        dataset : str or path-like
            Name or directory of an ingested dataset with at least 3 tables.
        target : column label, optional
            Column that the operator predicts or aggregates. Required for a built-in.
        fraction : float, default=0.2
            Fraction of the tables to run the operator on, in (0, 1]. At least 3 tables are used.
        parameters : mapping, optional
            Keyword arguments for the function or for the built-in's scikit-learn estimator.
        version : hashable, optional
            Version of the function. A function's stored runs are reused only if it has one; a built-in's always are.
        size : {100, 200, 300}, default=300
            Number of embedding dimensions to use.
        seed : int, default=0
            Random seed of the table selection.
        progress : bool, default=False
            Whether to show a progress bar.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        OperatorModel
            The registered model. An `OperatorWarning` is emitted if it has little signal or if runs failed.
        """
        graph = self._read_graph(show_query)
        trainer = OperatorTrainer.from_dataset(
            self.workspace, graph, operator, dataset, target, fraction, size, parameters=parameters, version=version
        )
        return operators.fit_dataset_model(trainer, seed, self._dask_executor, progress)

    def load_model(self, iri: str, *, show_query: bool = False) -> OperatorModel:
        """Load a registered operator model.

        Parameters
        ----------
        iri : str
            The model's IRI, its name (for the active version) or `name@version`.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        OperatorModel
            The model. Its `predict` does not run the operator.
        """
        return load_operator_model(self.workspace, self._read_graph(show_query), iri)

    def predict_operator(
        self,
        df: pd.DataFrame,
        operator: str | Callable[..., float],
        dataset: StrPath,
        target: Hashable = None,
        selection: str | TableSelector = "cosine",
        fraction: float = 0.2,
        *,
        parameters: Mapping[str, Any] | None = None,
        version: Hashable = None,
        size: int = 300,
        progress: bool = False,
        show_query: bool = False,
    ) -> Prediction:
        """Predict an operator's output for a frame from its runs on the most similar tables of a dataset.

        Parameters
        ----------
        df : DataFrame
            Table to predict the output for.
        operator : str or callable
            As in `model_operator`.
        dataset : str or path-like
            Name or directory of an ingested dataset with at least 3 tables.
        target : column label, optional
            Column that the operator predicts or aggregates. Required for a built-in.
        selection : {"cosine", "euclidean", "kmeans", "random"} or callable, default="cosine"
            How tables are selected. A callable maps `(vectors, vector, count)` to row indices of `vectors`.
        fraction : float, default=0.2
            Fraction of the tables to run the operator on, in (0, 1]. At least 3 tables are used.
        parameters, version : optional
            As in `model_operator`.
        size : {100, 200, 300}, default=300
            Number of embedding dimensions to use.
        progress : bool, default=False
            Whether to show a progress bar.
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        Prediction
            The estimate and its 90% interval. The runs are stored in the graph, but the model is not registered.
        """
        graph = self._read_graph(show_query)
        trainer = OperatorTrainer.from_dataset(
            self.workspace, graph, operator, dataset, target, fraction, size, parameters=parameters, version=version
        )
        return operators.predict_from_selected_tables(trainer, df, target, selection, self._dask_executor, progress)

    def estimate_tables(self, model: OperatorModel | str, *, progress: bool = False) -> pd.DataFrame:
        """Estimate an operator's output for every table of a model's dataset.

        Parameters
        ----------
        model : OperatorModel or str
            The result of `model_operator`, or its name or IRI.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        DataFrame
            Columns: `table`, `value`, the 90% interval `low` and `high`, `ran` (whether `value` is from a run),
            `unlike_lake` (whether the table is out of distribution).
        """
        model = self.load_model(model) if isinstance(model, str) else model
        if not isinstance(model, OperatorModel):
            raise make_argument_error("model", "an OperatorModel or its name or IRI", model)
        return estimate_tables(self._read_graph(), model, self._dask_executor, progress)

    def get_operator_runs(self, *, show_query: bool = False) -> pd.DataFrame:
        """List the stored operator runs, including failed ones, on tables that have not changed since.

        Parameters
        ----------
        show_query : bool, default=False
            Whether to print the SPARQL queries that are run.

        Returns
        -------
        DataFrame
            Columns: `operator`, `version`, `target`, `parameters`, `table`, `value`, `seconds`, `error`.
        """
        return operators.list_runs(self._read_graph(show_query))
