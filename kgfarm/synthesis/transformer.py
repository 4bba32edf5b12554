"""Feature synthesis as a scikit-learn transformer."""

from typing import Any, Self

import pandas as pd
from sklearn.utils import Tags

from kgfarm.prepare.data.target import to_target_frame
from kgfarm.prepare.steps.base import FrameTransformer
from kgfarm.utils.dataframe_backends import convert_fit_input
from kglids_ingest.errors import InputError
from kglids_ingest.identifiers import make_unique_name


class FeatureSynthesizer(FrameTransformer):
    """Transformer that replaces keys and cutoffs with the features that `KGFarm.synthesize_features` selects.

    Parameters
    ----------
    farm : KGFarm
        The instance that ingested the tables. The fitted transformer reads them through its workspace.
    time_column, keys, max_features, time_budget, seed : optional
        As in `KGFarm.synthesize_features`.

    Attributes
    ----------
    feature_set_ : FeatureSet
        The features that `fit` selected.
    """

    def __init__(
        self,
        farm: Any,
        time_column: str | None = None,
        keys: Any = None,
        max_features: int = 200,
        time_budget: Any = None,
        seed: int = 0,
    ) -> None:
        self.farm = farm
        self.time_column = time_column
        self.keys = keys
        self.max_features = max_features
        self.time_budget = time_budget
        self.seed = seed

    @convert_fit_input
    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Search for the features that predict `y`.

        Parameters
        ----------
        X : DataFrame
            Frame with the key and time columns.
        y : array-like
            The target, with one value per row of `X`.

        Returns
        -------
        self
        """
        if not hasattr(self.farm, "synthesize_features"):
            raise InputError(f"farm must be the KGFarm that ingested the tables, got {self.farm!r}.")
        if y is None:
            raise InputError("FeatureSynthesizer requires y to be passed, but the target y is None. Call fit(X, y).")
        frame = self._record_input_schema(X)
        if (targets := to_target_frame(y, len(frame))).shape[1] != 1:
            raise InputError(f"y must have 1 column, got {targets.shape[1]}. Fit one transformer for each target.")
        target = make_unique_name(targets.columns[0] if isinstance(targets.columns[0], str) else "target", set(frame))
        arguments = {name: value for name, value in self.get_params(deep=False).items() if name != "farm"}
        labels = frame.assign(**{target: targets.iloc[:, 0].set_axis(frame.index)})
        self.feature_set_ = self.farm.synthesize_features(labels, target, **arguments, progress=False)
        self.outputs_ = self.feature_set_.feature_names
        return self

    def transform(self, X: Any) -> Any:
        """Compute the features, as `FeatureSet.transform` does.

        Parameters
        ----------
        X : DataFrame
            Frame with the key and time columns.

        Returns
        -------
        DataFrame
            The feature columns alone, with the order, index and backend of `X`.
        """
        self._check_is_fitted()
        return self.feature_set_.transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
