"""The result of feature synthesis: definitions that can be computed, stored and exported."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kgfarm.catalog.groups.model import get_members
from kgfarm.catalog.groups.naming import strip_wildcards
from kgfarm.catalog.keys.name_matching import get_table_title
from kgfarm.catalog.times.decoding import is_epoch
from kgfarm.catalog.times.frames import read_frame_time
from kgfarm.features.definitions import get_source_columns
from kgfarm.features.executor import compute_features
from kgfarm.features.sources import ARROW_TYPES, TableSource
from kgfarm.features.temporal import Cutoffs
from kgfarm.synthesis.current_sources import CurrentSources, Ingester
from kgfarm.synthesis.model import Exclusion
from kgfarm.synthesis.specification import FeatureSetSpec, format_sentence
from kgfarm.utils.atomic_io import write_atomically
from kgfarm.utils.dataframe_backends import is_distributed, map_partitions
from kgfarm.utils.dataframe_validation import validate_frame
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError, KGFarmError, make_unknown_name_error
from kglids_ingest.filesystem import ServerUrl
from kglids_ingest.tables import LogicalType
from kglids_ingest.tables.types.arrow import TEXT
lazy from kgfarm.features.dialects import SqlTable, export_features
lazy from kgfarm.synthesis.display import render_feature_set

_INPUT_TABLE = "labels"


class FeatureSet:
    """Features that `KGFarm.synthesize_features` selected, or that `KGFarm.load_feature_set` loaded.

    It contains definitions and no rows. Its pickle also refers to the workspace, in which it looks up its tables.

    Attributes
    ----------
    name : str or None
        The name under which it is registered in the graph.
    version : int or None
        Its version there, counted from 1.
    feature_names : list of str
        The columns that `transform` returns, by descending importance.
    keys : list of str
        The key columns that `transform` needs.
    time_column : str or None
        The column of cutoffs that `transform` needs.
    metric : str
        "roc_auc", "accuracy" or "r2".
    score : float
        The `metric` of a small boosted model on the labels that the search validated on. It is optimistic, because
        those labels took part in the selection.
    """

    def __init__(
        self,
        spec: FeatureSetSpec,
        workspace: Workspace,
        ingest: Ingester,
        name: str | None = None,
        version: int | None = None,
    ) -> None:
        self._spec, self._sources = spec, CurrentSources(spec, workspace, ingest)
        self.name, self.version, self.metric, self.score = name, version, spec.metric, spec.score
        self.feature_names = [feature.name for feature in spec.features]
        self.keys, self.time_column = spec.key_columns, spec.time_column

    def __len__(self) -> int:
        return len(self.feature_names)

    def __repr__(self) -> str:
        name = f"{self.name!r}, version={self.version}, " if self.name else ""
        return f"FeatureSet({name}features={len(self)}, keys={self.keys}, {self.metric}={self.score:.3f})"

    def _repr_html_(self) -> str:
        title = f"Feature set {self.name}" if self.name else "Feature set"
        return render_feature_set(title + (f", version {self.version}" if self.version else ""), self._spec)

    def transform(self, rows: Any) -> Any:
        """Compute the features of each row at its cutoff, from the sources as they are now.

        A table that has changed since it was ingested is ingested again. A row whose key is unknown has counts and
        sums of 0, and null otherwise. Those are null too for a null key or a null cutoff.

        Parameters
        ----------
        rows : DataFrame
            Frame with the columns `keys` and `time_column`. Other columns are ignored.

        Returns
        -------
        DataFrame
            The feature columns alone, with the order, index and backend of `rows`. Numbers and flags are float64.

        Raises
        ------
        KGFarmError
            If a table or a column is missing, or a column's type has changed. The message names the features affected.
        """
        sources = self._sources.get_sources()
        if is_distributed(rows):
            sources = {name: source.load() for name, source in sources.items()}
        return map_partitions(partial(_compute_frame, self._spec, sources), rows)

    def get_definitions(self) -> pd.DataFrame:
        """Describe the features.

        Returns
        -------
        DataFrame
            Most important first. Columns: `feature`, `description`, `tables` (a list), `importance` (which sums to 1),
            `availability` ("unverified" if a value has no time that proves it was known, else "verified"), `origin`.
        """
        rows = [
            (
                feature.name,
                format_sentence(feature.description),
                list(get_source_columns([feature.definition])),
                feature.importance,
                "verified" if feature.is_verified else "unverified",
                feature.origin,
            )
            for feature in self._spec.features
        ]
        return pd.DataFrame(rows, columns=["feature", "description", "tables", "importance", "availability", "origin"])

    def get_exclusions(self) -> pd.DataFrame:
        """List what the search did not use because it could leak, or could not be read.

        Returns
        -------
        DataFrame
            Columns: `table`, `column` (null for a whole table), `reason`.
        """
        return pd.DataFrame(list(self._spec.exclusions), columns=list(Exclusion._fields), dtype="str")

    def to_sql(self, dialect: str = "duckdb", *, tables: Mapping[str, str] | None = None) -> str:
        """Return one query that computes the features in your own database.

        It reads a table `labels`, and each source under its plain name: `orders` for `shop/orders.csv`, `sales` for
        the group `sales_*.csv`, and `schema.table` for a table on a server.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "spark"}, default="duckdb"
            The SQL dialect.
        tables : mapping, optional
            Other names for some of those tables, such as `{"labels": "ml.churn_rows"}`.

        Returns
        -------
        str
            A query that returns each row of `labels` in order, with its own columns and then the features.
        """
        spec, sources = self._spec, self._sources.get_sources()
        names = _name_sql_tables(spec, sources, tables or {})
        zone = "UTC" if spec.is_cutoff_zoned else None
        types = ARROW_TYPES | {LogicalType.DATE: pa.timestamp("us", zone)}
        schema = pa.schema({name: types.get(column_type, TEXT) for name, column_type in spec.input_types.items()})
        return export_features(
            {feature.name: feature.definition for feature in spec.features},
            SqlTable(names[None], schema),
            spec.cutoff,
            {
                label: SqlTable(
                    names[label], source.read_schema(), [member.layout for member in get_members(source.table)]
                )
                for label, source in sources.items()
            },
            dialect,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the definitions to a JSON file, atomically. `KGFarm.load_feature_set` reads it.

        Parameters
        ----------
        path : str or path-like
            Output file. It contains no row and no absolute path.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must be a str or os.PathLike, got {type(path).__name__}.")
        text = self._spec.to_json(1, name=self.name, version=self.version)
        try:
            write_atomically(Path(path).expanduser(), text.encode())
        except (OSError, ValueError) as error:
            raise KGFarmError(f"{path} cannot be written ({error}). Specify another path.") from error


def _compute_frame(spec: FeatureSetSpec, sources: Mapping[str, TableSource], rows: pd.DataFrame) -> pd.DataFrame:
    frame = validate_frame(rows)
    for name in spec.input_types:
        if name not in frame:
            raise make_unknown_name_error("column", name, frame, f"rows must have {list(spec.input_types)}.")
    dates = [name for name in spec.key_columns if spec.input_types[name] == LogicalType.DATE]
    keys = frame.assign(**{name: read_frame_time(frame, [name])[1] for name in dates}) if dates else frame
    columns = compute_features(spec.definitions, keys, _read_cutoffs(spec, frame), sources)
    features = {feature.name: _fix_dtype(column) for feature, column in zip(spec.features, columns, strict=True)}
    return pd.DataFrame(features, rows.index)


def _read_cutoffs(spec: FeatureSetSpec, frame: pd.DataFrame) -> Cutoffs | None:
    if spec.cutoff is None:
        return None
    time, values = read_frame_time(frame, spec.cutoff.columns)
    cutoffs = Cutoffs(f"the rows' column {time.label!r}", values, is_epoch(time))
    if cutoffs.is_zoned not in (None, spec.is_cutoff_zoned) and not is_epoch(spec.cutoff):
        raise InputError(
            f"Column {time.label!r} of rows must have {'a' if spec.is_cutoff_zoned else 'no'} time zone, as in the "
            "labels that the features were synthesized for. Convert it with Series.dt.tz_localize."
        )
    return cutoffs


def _fix_dtype(column: pd.Series) -> Any:
    """The engine's dtype for integers and booleans depends on whether a batch has nulls."""
    if column.dtype == np.float64:
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan) if column.dtype.kind in "iub" else column.array


def _name_sql_tables(
    spec: FeatureSetSpec, sources: Mapping[str, TableSource], overrides: Mapping[str, str]
) -> dict[str | None, tuple[str, ...]]:
    """Return the parts of each table's SQL name. None stands for the labels."""
    titles = Counter([_INPUT_TABLE, *(get_table_title(table.name) for table in spec.tables.values())])
    names: dict[str | None, tuple[str, ...]] = {None: (_INPUT_TABLE,)}
    for label, table in spec.tables.items():
        if isinstance(sources[label].table.source.root, ServerUrl):
            names[label] = tuple(strip_wildcards(table.name).split("/", 1))
        else:  # Tables that have the same plain name keep their full names.
            names[label] = (title if titles[title := get_table_title(table.name)] == 1 else label,)
    known_names = {".".join(parts): label for label, parts in names.items()}
    for name, sql_name in overrides.items():
        if name not in known_names:
            raise make_unknown_name_error("table in the query named", name, known_names)
        names[known_names[name]] = tuple(str(sql_name).split(".", 2))
    return names
