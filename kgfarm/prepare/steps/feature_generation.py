"""Steps that generate features whose names state their definitions."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from kgfarm.prepare.data import statistics
from kgfarm.prepare.data.column_table import ColumnArray, ColumnTable, NamedColumns, find_columns, to_filled_matrix
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.data.validation import COUNT
from kgfarm.prepare.scoring.tree_importance import fit_trees, sample_scoring_rows, select_important_indices
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kgfarm.utils.dataframe_validation import validate_column_names
from kgfarm.utils.linalg import compute_ridge_residuals, select_forward
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.tables import LogicalType

type Term = tuple[Any, ...]


class FeatureGenerator(Step):
    """Base class of steps that add one feature per term.

    Parameters
    ----------
    terms : list of tuple, optional
        Definitions of the features. By default, the step searches for terms that predict `y`.
    count : int, default=24
        Maximum number of terms that the search selects.
    """

    retains_inputs = True
    has_optional_target = True
    selects_indicators = False
    parameter_constraints = frozendict(count=COUNT)
    example_term: ClassVar[Term]

    def __init__(self, columns: ColumnLabels = None, terms: Sequence[Term] | None = None, count: int = 24) -> None:
        self.columns = columns
        self.terms = terms
        self.count = count

    def fit_columns(self, table: ColumnTable, target: Target | None) -> None:
        if self.terms is not None:
            try:
                self.terms_ = [self._parse_term(term) for term in self.terms]
            except (TypeError, ValueError) as error:
                expected = f"a list of terms such as {self.example_term!r}"
                raise InputError(f"{type(self).__name__}: terms must be {expected}, got {self.terms!r}.") from error
        elif target is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, or terms to be set.")
        else:
            self.terms_ = self._search_terms(*sample_scoring_rows(table, target))
        self.inputs_ = validate_column_names(table, [*self._get_term_columns(term) for term in self.terms_])

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return [self._compute_feature(table, term) for term in self.terms_]

    def get_fitted_parameters(self) -> dict[str, Any]:
        return {"terms": self.terms_ if self.inputs_ else []}

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        raise NotImplementedError

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        raise NotImplementedError

    def _parse_term(self, term: Any) -> Term:
        left, operator, right = term
        return str(left), str(operator), str(right)

    def _get_term_columns(self, term: Term) -> Sequence[str]:
        return term[::2]

    def _compute_matrix(self, table: ColumnTable, terms: list[Term]) -> np.ndarray:
        return np.nan_to_num(np.array([self._compute_feature(table, term)[1].values for term in terms]).T, copy=False)

    def _select_by_ridge(self, table: ColumnTable, target: Target, terms: list[Term], threshold: float) -> list[Term]:
        if not terms:
            return []
        basis = to_filled_matrix(table, _select_important_columns(table, target, 300))
        indices = select_forward(basis, self._compute_matrix(table, terms), target.matrix, self.count, threshold)
        return [terms[index] for index in indices]

    def _select_by_bins(self, table: ColumnTable, target: Target, terms: list[Term], names: list[str]) -> list[Term]:
        """Greedily select the `terms` whose bins explain variance that the bins of the columns `names` do not."""
        if not terms:
            return []
        bin_count = int(np.clip(len(target) // 60, 4, 12))
        residual, column_bins = target.matrix, statistics.assign_bins(to_filled_matrix(table, names), bin_count)
        for bins in [*column_bins.T, *column_bins.T]:  # Two passes of backfitting.
            residual = _subtract_bin_means(residual, bins)
        term_bins = statistics.assign_bins(self._compute_matrix(table, terms), bin_count)
        gains = statistics.compute_explained_variance(term_bins, residual)
        candidates = statistics.find_top_indices(gains, 4 * self.count)
        selected_terms: list[Term] = []
        while len(selected_terms) < self.count and len(candidates):
            gains = statistics.compute_explained_variance(term_bins[:, candidates], residual)
            if gains.max() * len(target) <= residual.var(0).sum() * bin_count / residual.shape[1] ** 0.5:
                break
            selected_terms.append(terms[best_index := candidates[gains.argmax()]])
            residual = _subtract_bin_means(residual, term_bins[:, best_index])
            candidates = candidates[candidates != best_index]
        return selected_terms


def _select_important_columns(table: ColumnTable, target: Target, max_count: int) -> list[str]:
    if not (names := find_columns(table, LogicalType.FLOAT)):
        return []
    return [names[index] for index in select_important_indices(to_filled_matrix(table, names), target, max_count)]


def _subtract_bin_means(residual: np.ndarray, bins: np.ndarray) -> np.ndarray:
    sums, counts = statistics.sum_by_group(bins, residual, int(bins.max()) + 1)
    return residual - (sums / (counts + 1))[bins]


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator != 0)


_OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": _divide_or_zero}
_GROUP_STATISTICS = ("mean by", "less mean by")


class Formulas(FeatureGenerator):
    """Add sums, differences, products and ratios, from terms such as `("price", "/", "area")`. `x / 0` is 0."""

    example_term = ("price", "/", "area")

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        names = _select_important_columns(table, target, 10)
        zero_fractions = {name: (table[name].values == 0).mean() for name in names}
        terms: list[Term] = []
        for pair in combinations(names, 2):
            left, right = sorted(pair, key=lambda name: -zero_fractions[name])
            terms += [(left, operator, right) for operator in _OPERATORS]
        return self._select_by_bins(table, target, terms, names)

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        left, operator, right = term
        if operator not in _OPERATORS:
            raise make_unknown_name_error("operator", operator, _OPERATORS)
        with np.errstate(over="ignore"):
            values = _OPERATORS[operator](table[left].values, table[right].values)
        values = values.clip(-statistics.MAX_MAGNITUDE, statistics.MAX_MAGNITUDE)
        return f"{left} {operator} {right}", ColumnArray(values)


class Products(Formulas):
    """Add products of two scaled columns, selected for a linear model, from terms such as `("age", "*", "fare")`."""

    selects_indicators = True

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        names = _select_important_columns(table, target, 120)
        values = to_filled_matrix(table, names)
        values -= values.mean(0)
        scores = np.zeros((len(names), len(names)))
        for residual in compute_ridge_residuals(values, target.matrix, 10.0).T:
            scores += ((values.T * residual) @ values) ** 2
        scores = np.triu(scores / ((values**2).T @ values**2 + 1))
        scores[np.diag_indices(len(names))] *= [not table[name].is_indicator for name in names]
        top_indices = statistics.find_top_indices(scores.ravel(), min(300, int(np.count_nonzero(scores))))
        terms = [(names[index // len(names)], "*", names[index % len(names)]) for index in top_indices]
        return self._select_by_ridge(table, target, terms, threshold=9)

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        name, column = super()._compute_feature(table, term)
        return f"scaled {name}", column


class Splines(FeatureGenerator):
    """Add linear spline features. The term `("age", 0.5)` is `max(age - 0.5, 0)`."""

    example_term = ("age", 0.5)

    def _parse_term(self, term: Any) -> Term:
        name, knot = term
        return str(name), float(knot)

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        names = _select_important_columns(table, target, 36)
        probabilities = [0.03, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.97]
        quantiles = statistics.compute_quantiles(to_filled_matrix(table, names), probabilities)
        terms: list[Term] = []
        for name, knots in zip(names, quantiles.T, strict=True):
            terms += sorted({(name, float(f"{knot:.4g}")) for knot in knots})
        return self._select_by_ridge(table, target, terms, threshold=5)

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        name, knot = term
        return f"{name} above {knot:g}", ColumnArray(np.maximum(table[name].values - knot, 0))


class Rules(FeatureGenerator):
    """Add indicators of conjunctions, from terms such as `(("age", ">", 0.5), ("fare", "<=", 1.2))`."""

    selects_indicators = True
    example_term = (("age", ">", 0.5), ("fare", "<=", 1.2))

    def _parse_term(self, term: Any) -> Term:
        return tuple((str(name), operator, float(threshold)) for name, operator, threshold in term)

    def _get_term_columns(self, term: Term) -> Sequence[str]:
        return [name for name, _, _ in term]

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        names = _select_important_columns(table, target, 150)
        gains: dict[Term, float] = {}
        for tree, node_gains in fit_trees(to_filled_matrix(table, names), target, tree_count=24, max_depth=4):
            paths: dict[int, Term] = {0: ()}
            for node in np.flatnonzero(tree.feature >= 0).tolist():
                name, threshold = names[tree.feature[node]], float(f"{tree.threshold[node]:.4g}")
                for child, operator in ((tree.children_left[node], "<="), (tree.children_right[node], ">")):
                    conditions = [condition for condition in paths[node] if condition[:2] != (name, operator)]
                    paths[child] = term = tuple(sorted([*conditions, (name, operator, threshold)]))
                    gains[term] = gains.get(term, 0) + node_gains[node]
        terms = sorted((term for term in gains if gains[term] > 0), key=lambda term: -gains[term])
        return self._select_by_ridge(table, target, terms[:300], threshold=10)

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        mask, labels = np.ones(len(table[term[0][0]].values), bool), []
        for name, operator, threshold in term:
            if operator not in ("<=", ">"):
                raise make_unknown_name_error("comparison", operator, ["<=", ">"])
            mask &= table[name].values > threshold if operator == ">" else table[name].values <= threshold
            if table[name].is_indicator and 0 <= threshold < 1:
                labels.append(name if operator == ">" else f"not {name}")
            else:
                labels.append(f"{name} {'>' if operator == '>' else '≤'} {threshold:g}")
        return " & ".join(labels), ColumnArray.from_mask(mask)


class GroupStatistics(FeatureGenerator):
    """Add group means, `("price", "mean by", "city")`, and deviations, `("price", "less mean by", "city")`."""

    default_types = (LogicalType.FLOAT, LogicalType.STRING)
    example_term = ("price", "mean by", "city")

    def fit_columns(self, table: ColumnTable, target: Target | None) -> None:
        super().fit_columns(table, target)
        self._fit_group_means(table, self.terms_)

    def _search_terms(self, table: ColumnTable, target: Target) -> list[Term]:
        names = _select_important_columns(table, target, 8)
        groups = [name for name in find_columns(table, LogicalType.STRING) if len(table[name].levels) > 2][:12]
        terms = [(name, statistic, group) for name in names for group in groups for statistic in _GROUP_STATISTICS]
        self._fit_group_means(table, terms)
        return self._select_by_bins(table, target, terms, names)

    def _fit_group_means(self, table: ColumnTable, terms: list[Term]) -> None:
        self.levels_ = {group: table[group].get_distinct_values() for group in {term[2] for term in terms}}
        self.means_ = {}
        for name, group in {(term[0], term[2]) for term in terms}:
            is_present, levels = ~table[name].null_mask, self.levels_[group]
            values, codes = table[name].values[is_present], table[group].encode_values(levels)[is_present] + 2
            sums, counts = statistics.sum_by_group(codes, values[:, None], len(levels) + 2)
            self.means_[name, group] = ((sums + values.sum() / max(len(values), 1)) / (counts + 1))[:, 0]

    def _compute_feature(self, table: ColumnTable, term: Term) -> tuple[str, ColumnArray]:
        name, statistic, group = term
        if statistic not in _GROUP_STATISTICS:
            raise make_unknown_name_error("statistic", statistic, _GROUP_STATISTICS)
        means = self.means_[name, group][table[group].encode_values(self.levels_[group]) + 2]
        return " ".join(term), ColumnArray(means if statistic == "mean by" else table[name].values - means)
