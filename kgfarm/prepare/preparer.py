"""The transformer that selects and fits a complete plan."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from kgfarm.prepare.codegen import generate_code
from kgfarm.prepare.cross_validation import make_custom_splits, make_stratified_splits
from kgfarm.prepare.data.column_checks import find_leaks, find_unusable_columns
from kgfarm.prepare.data.column_table import ColumnTable, take_rows, to_dataframe, to_matrix
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.data.validation import BOOLEAN, validate_parameters
from kgfarm.prepare.display import BarChartFrame, build_null_chart
from kgfarm.prepare.feature_ranking import find_prunable_columns
from kgfarm.prepare.operations import StepSpec, get_operations
from kgfarm.prepare.plan import Plan
from kgfarm.prepare.plan_serialization import parse_specs, serialize_specs
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.recommendations import recommend_operations
from kgfarm.prepare.search.candidates import list_mutations
from kgfarm.prepare.search.greedy_search import TrialRecord, search_plan
from kgfarm.prepare.search.plan_builder import PlanBuilder, flatten_plan
from kgfarm.prepare.steps.base import FrameTransformer
from kgfarm.prepare.trials import MIN_TRIAL_ROWS, Trials
from kgfarm.recommenders.base import NO_OPERATION, Family, Recommendations
from kgfarm.utils.dataframe_backends import convert_fit_input, convert_fit_transform_input, convert_transform_input
from kgfarm.utils.dataframe_validation import to_column_names
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.operations import Operation
from kglids_ingest.sampling import sample_row_indices

MAX_FIT_ROWS, MAX_FIT_CELLS = 50_000, 20_000_000
MAX_TRIAL_CELLS = 2_000_000
SMALL_ROW_COUNT = 500  # Below this, holding out a third of the rows leaves too few, so trials use 5 folds.


class SearchBudget(NamedTuple):
    max_trials: int
    max_rows: int
    fold_count: int


BUDGETS = {
    "instant": SearchBudget(0, 0, 0),
    "normal": SearchBudget(16, 2500, 3),
    "thorough": SearchBudget(50, 10_000, 5),
}


class WorkspaceOwner(Protocol):
    @property
    def workspace(self) -> Workspace: ...


class Preparer(FrameTransformer):
    """Select and fit a plan that converts a table to numeric features, with no missing values, for a model.

    Parameters
    ----------
    estimator : estimator or {"linear", "knn", "forest", "boosting"}, optional
        Model to prepare the features for. None and unrecognized estimators are treated as "linear".
    farm : KGFarm, optional
        Source of the usage history and the trained models. By default, the pretrained models are used.
    effort : {"instant", "normal", "thorough"}, default="normal"
        "instant" uses the recommendations alone. "normal" adds up to 16 trials on 2,500 rows, and "thorough" up to
        50 trials on 10,000 rows. Trials require `y` and at least 40 rows.
    random_state : int, RandomState or None, default=0
        Seed for sampling, folds and proxy models.
    cv : int, splitter or list of (train, test), optional
        Folds of the trials, for grouped or ordered rows. `train` and `test` are row indices or masks.
    outliers : bool, default=False
        Whether to replace outliers.
    prune : bool, default=False
        Whether to remove uninformative and redundant columns first.
    exclude : str or tuple of str, default=()
        Operations never to select.
    plan : DataFrame, optional
        An edited `plan_` to fit instead of searching.

    Attributes
    ----------
    plan_ : DataFrame
        A row per step and per leak: operation, columns, gain, confidence, evidence, parameters and features.
    trials_ : DataFrame
        A row per trial: operation, gain, noise (the gain's standard error) and kept.
    leaks_ : dict of str to str
        Evidence for each column that alone explains 97% of `y`. Such a column causes a warning, but is retained.
    """

    def __init__(
        self,
        estimator: Any = None,
        farm: WorkspaceOwner | None = None,
        effort: str = "normal",
        random_state: Any = 0,
        *,
        cv: Any = None,
        outliers: bool = False,
        prune: bool = False,
        exclude: str | tuple[str, ...] = (),
        plan: pd.DataFrame | None = None,
    ) -> None:
        self.estimator = estimator
        self.farm = farm
        self.effort = effort
        self.random_state = random_state
        self.cv = cv
        self.outliers = outliers
        self.prune = prune
        self.exclude = exclude
        self.plan = plan

    @convert_fit_input
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Select a plan and fit it, on a sample of at most 50,000 rows.

        Parameters
        ----------
        X : DataFrame or array
            Features.
        y : array-like, optional
            Target, aligned with `X` by position. It must have no missing values.
        groups : array-like, optional
            Group of each row. The rows of a group stay in one fold, in trials and in cross-fitting.

        Returns
        -------
        self
        """
        self._fit_plan(X, y, groups, self.plan)
        return self

    @convert_fit_transform_input
    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Fit as `fit` does, and transform `X` with cross-fitting, so that no row's features use its own target.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        DataFrame or ndarray
            As in `transform`.
        """
        sample, result = self._fit_plan(X, y, groups, self.plan)
        if not sample.has_all_rows:
            cross_fitted, result = result, self.fitted_plan_.transform_table(self.schema_.convert_frame(sample.frame))
            for name in self.outputs_:
                if result[name].is_numeric:
                    result[name] = result[name].with_values(result[name].values.copy())
                    result[name].values[sample.row_indices] = cross_fitted[name].values
        return self._build_output(X, result)

    @convert_fit_input
    def refit(self, X: Any, y: Any = None, plan: Any = None, groups: Any = None) -> Self:
        """Fit a given plan, without a search.

        Parameters
        ----------
        X, y, groups
            As in `fit`.
        plan : DataFrame, optional
            Rows in the format of `plan_`. By default, the current `plan_`.

        Returns
        -------
        self
        """
        if plan is None:
            self._check_is_fitted()
        self._fit_plan(X, y, groups, self.plan_ if plan is None else plan)
        return self

    @convert_transform_input
    def transform(self, X: Any) -> Any:
        """Apply the fitted plan.

        Parameters
        ----------
        X : DataFrame or array
            Rows with the columns that the plan uses.

        Returns
        -------
        DataFrame or ndarray
            The features, with the rows and index of `X`. An array if `X` is one.
        """
        frame = self._validate_input_schema(X)
        return self._build_output(X, self.fitted_plan_.transform_table(self.schema_.convert_frame(frame)))

    def to_code(self) -> str:
        """Generate Python source for the fitted plan.

        Returns
        -------
        str
            A script that defines `plan`, an unfitted `Plan` with the same steps.
        """
        self._check_is_fitted()
        return generate_code(self.fitted_plan_, self._step_comments)

    def _recommend_operations(self, sample: TableSample, target: Target | None, family: Family) -> Recommendations:
        """Return the recommendations that the search starts from. A subclass may override their source."""
        return recommend_operations(sample, target, family, self._get_workspace())

    def _get_workspace(self) -> Workspace | None:
        if self.farm is not None and not hasattr(self.farm, "workspace"):
            raise InputError(f"farm must be a KGFarm or None, got {self.farm!r}.")
        return None if self.farm is None else self.farm.workspace

    def _resolve_seed(self) -> int:
        try:
            rng = check_random_state(self.random_state)
        except ValueError as error:
            expected = "an integer in [0, 2**32), a RandomState or None"
            raise InputError(f"random_state must be {expected}, got {self.random_state!r}.") from error
        return int(self.random_state if isinstance(self.random_state, Integral) else rng.randint(2**31))

    def _fit_plan(self, X: Any, y: Any, groups: Any, plan: Any) -> tuple[TableSample, ColumnTable]:
        if str(self.effort) not in BUDGETS:
            raise make_unknown_name_error("effort", self.effort, BUDGETS)
        validate_parameters(self, {"outliers": BOOLEAN, "prune": BOOLEAN})
        frame = self._record_input_schema(X)
        model, seed = ProxyModel.from_estimator(self.estimator), self._resolve_seed()
        sample = TableSample.from_frame(frame, min(MAX_FIT_ROWS, max(MAX_FIT_CELLS // frame.shape[1], 1000)), seed)
        target = None if y is None else sample.encode_target(y, model.task, seed, groups)
        if plan is None:
            specs, operations, records = self._select_steps(sample, target, model)
        else:
            specs, operations, records = parse_specs(plan), get_operations(self._get_workspace()), []
        if any(spec.operation == "interpolate" for spec in specs):
            raise InputError("A Preparer transforms each row alone, so it cannot 'interpolate'. Use clean first.")
        self.fitted_plan_ = Plan([spec.build_step(operations) for spec in specs], target.task if target else None, seed)
        result = self.fitted_plan_.fit_table(sample.table, target)
        self.schema_ = sample.schema.select_columns([*self.fitted_plan_.get_required_columns(), *result])
        self.outputs_ = list(result)
        self.trials_ = pd.DataFrame(records, columns=list(TrialRecord._fields))
        self.leaks_ = find_leaks(sample, target) if target else {}
        for name, evidence in self.leaks_.items():
            warnings.warn(f"Column {name!r}: {evidence} Drop it unless it is known at prediction time.", stacklevel=3)
        self._record_plan(specs, operations, sample, X.columns if isinstance(X, pd.DataFrame) else ())
        return sample, result

    def _select_steps(
        self, sample: TableSample, target: Target | None, model: ProxyModel
    ) -> tuple[list[StepSpec], Mapping[str, Operation], list[TrialRecord]]:
        recommendations, budget = self._recommend_operations(sample, target, model.family), BUDGETS[self.effort]
        excluded_columns = find_unusable_columns(sample)
        if self.prune and target:
            usable_table = {name: column for name, column in sample.table.items() if name not in excluded_columns}
            excluded_columns |= find_prunable_columns(usable_table, target)
        excluded_operations = () if self.exclude is None else to_column_names(self.exclude)
        builder = PlanBuilder(sample, target, model.family, recommendations, excluded_columns, excluded_operations)
        plan = builder.build_initial_plan(self.outliers)
        if not (target and budget.max_trials and len(target) >= MIN_TRIAL_ROWS and target.matrix.any()):
            return flatten_plan(plan), recommendations.operations, []
        max_rows = min(budget.max_rows, max(MAX_TRIAL_CELLS // len(sample.table), 500))
        row_indices = sample_row_indices(len(target), max_rows, target.seed)
        target = target.take_rows(row_indices)
        if self.cv is None and target.groups is None:
            splits = make_stratified_splits(target, budget.fold_count if len(target) >= SMALL_ROW_COUNT else 5)
        else:
            splits = make_custom_splits(self.cv, target, sample.row_indices[row_indices])
        trials = Trials(take_rows(sample.table, row_indices), target, model, splits)
        mutations = list_mutations(builder, model, self.effort == "thorough", self.prune)
        best_plan, records = search_plan(plan, mutations, trials, budget.max_trials, recommendations.operations)
        return flatten_plan(best_plan), recommendations.operations, records

    def _record_plan(
        self, specs: list[StepSpec], operations: Mapping[str, Operation], sample: TableSample, labels: Any
    ) -> None:
        """Store the fitted parameters of each step in `plan_`, and in the unfitted steps that `to_code` writes."""
        pairs = list(zip(specs, self.fitted_plan_.steps_, strict=True))
        specs = [replace(spec, parameters={**spec.parameters, **step.get_fitted_parameters()}) for spec, step in pairs]
        self.fitted_plan_.steps = [spec.build_step(operations) for spec in specs]
        self._step_comments = [spec.evidence for spec in specs]
        specs += [StepSpec(NO_OPERATION, (name,), {}, evidence, 1.0) for name, evidence in self.leaks_.items()]
        frame = serialize_specs(specs, labels)
        frame.insert(2, "gain", [spec.gain for spec in specs])
        features = [step.get_generated_columns() for _, step in pairs] + [[] for _ in self.leaks_]
        frame["features"] = pd.Series(features, dtype=object)
        self.plan_ = BarChartFrame.from_frame(frame, "gain", build_null_chart(sample.table))

    def _build_output(self, X: Any, result: ColumnTable) -> Any:
        row_count = len(X) if hasattr(X, "__len__") else len(np.asarray(X))
        if all(result[name].is_numeric for name in self.outputs_):
            values = to_matrix(result, self.outputs_).reshape(row_count, len(self.outputs_))
            frame = pd.DataFrame(values, columns=self.outputs_, copy=False)
        else:  # An edited plan may leave labels unencoded, for a model that accepts them.
            frame = to_dataframe(result, self.outputs_)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame.to_numpy()

    def _repr_html_inner(self) -> str:
        return self.plan_._repr_html_() if hasattr(self, "plan_") else super()._repr_html_inner()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_inner()}

    def __getstate__(self) -> dict[str, Any]:
        # A fitted plan needs no graph, and must unpickle on a machine without the workspace.
        return {**super().__getstate__(), **({"farm": None} if hasattr(self, "fitted_plan_") else {})}
