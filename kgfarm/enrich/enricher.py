"""Enrichment as a scikit-learn transformer."""

from typing import Any, Self

import pandas as pd

from kgfarm.prepare.steps.base import FrameTransformer
from kgfarm.utils.dataframe_backends import convert_fit_input, convert_transform_input
from kgfarm.utils.dataframe_validation import validate_frame
from kglids_ingest.errors import InputError


class Enricher(FrameTransformer):
    """Transformer that joins the features of an option to a frame, as `KGFarm.enrich` does.

    The fitted transformer, and its pickle, contain the table columns that the join needs. It runs without the
    graph or the source files. Where those columns are out of date for a row, it raises an error until it is fitted
    again.

    Parameters
    ----------
    farm : KGFarm
        The instance that ingested the option's tables. Only `fit` uses it.
    option : Series, mapping or str
        A row of `search_enrichment_options`, a mapping with some of its columns, or a table name.
    freshness, left_time, as_of, timezone, windows, aggregates : optional
        As in `KGFarm.enrich`.

    Attributes
    ----------
    join_ : Join
        The result of `KGFarm.plan_join` for the frame passed to `fit`.
    """

    def __init__(
        self,
        farm: Any,
        option: Any,
        freshness: Any = None,
        left_time: Any = None,
        as_of: Any = None,
        timezone: Any = None,
        windows: Any = None,
        aggregates: Any = None,
    ) -> None:
        self.farm = farm
        self.option = option
        self.freshness = freshness
        self.left_time = left_time
        self.as_of = as_of
        self.timezone = timezone
        self.windows = windows
        self.aggregates = aggregates

    @convert_fit_input
    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Plan the join, and load the columns that it needs.

        Parameters
        ----------
        X : DataFrame
            Frame with the key and time columns of the join.
        y : ignored

        Returns
        -------
        self
        """
        if not hasattr(self.farm, "plan_join"):
            raise InputError(f"farm must be the KGFarm that ingested the option's table, got {self.farm!r}.")
        arguments = {name: value for name, value in self.get_params(deep=False).items() if name != "farm"}
        self.join_ = self.farm.plan_join(X, **arguments)
        self._record_input_schema(X)
        self.outputs_ = list(validate_frame(self.join_.apply(X.head(0))).columns)
        return self

    @convert_transform_input
    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Join the features to `X`.

        Parameters
        ----------
        X : DataFrame
            Frame with the key and time columns of the join.

        Returns
        -------
        DataFrame
            `X` with the feature columns appended, in the backend of `X`.
        """
        self._check_is_fitted()
        return self.join_.apply(X)
