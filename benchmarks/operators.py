"""Measures the accuracy and speed of operator predictions on six datasets.

python -m benchmarks.operators DATA_DIRECTORY --cache DIRECTORY [accuracy] [time] [encoder] [paper] [speed]

The true outputs (13 CPU minutes) are computed once and cached. All times are CPU times.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from benchmarks.operator_datasets import OperatorDataset, load_ground_truth, read_datasets
from benchmarks.operator_speed import report_speed
from benchmarks.prediction_tasks import measure_time
from kgfarm.operators.meta_features import FEATURE_KINDS, MetaFeatures, find_common_feature_names, to_feature_matrices
from kgfarm.operators.model import OperatorModel, embed_operator_input
from kgfarm.operators.operator import OperatorSpec
from kgfarm.operators.preprocessing import to_float_array
from kgfarm.operators.surrogate import Surrogate
from kgfarm.operators.table_selection import SELECTIONS, select_covering_tables, select_tables
from kglids_ingest.embeddings.table.model import VECTOR_SIZES
from kglids_ingest.tables.profiling.dataframe import embed_table

FRACTION = 0.2


def measure_cpu_time(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result, seconds = measure_time(partial(function, *arguments))
    return result, seconds["cpu"]


@dataclass
class Experiment:
    """A dataset with the features that each method needs. `train` and `test` parameters are table indices."""

    dataset: OperatorDataset
    cache_directory: Path

    def __post_init__(self) -> None:
        frames, target = list(self.dataset.tables.values()), self.dataset.target
        self.indices, self.run_count = np.arange(len(frames)), round(FRACTION * len(frames))
        self.spec = OperatorSpec(self.dataset.operators[0], is_builtin=True, target=target, landmarker_target=target)
        vectors, self.embedding_seconds = measure_cpu_time(lambda: [embed_operator_input(None, df) for df in frames])
        self.vectors = np.array(vectors)
        self.matrices = [
            np.array([to_float_array(column) for _, column in df.items() if column.dtype.kind != "O"]).T
            for df in frames
        ]
        self.summaries = np.array(
            [[len(X), *X.mean(0), *X.std(0), *np.quantile(X, [0, 0.25, 0.5, 0.75, 1], 0).flat] for X in self.matrices]
        )

    @cached_property
    def meta_features(self) -> list[MetaFeatures]:
        features, seconds = measure_cpu_time(list, map(self.spec.compute_meta_features, self.dataset.tables.values()))
        self.meta_feature_seconds_per_table = seconds / len(features)
        return features

    @cached_property
    def similarities(self) -> np.ndarray:
        """Apollo's matrix: the Bhattacharyya coefficient of each pair, over a k-means partition of all rows."""
        start_time, rows = time.process_time(), np.vstack(self.matrices)
        clusters = MiniBatchKMeans(32, random_state=0).fit_predict((rows - rows.mean(0)) / rows.std(0))
        clusters_by_table = np.split(clusters, np.cumsum([len(X) for X in self.matrices])[:-1])
        root_histograms = np.sqrt([np.bincount(labels, minlength=32) / len(labels) for labels in clusters_by_table])
        self.similarity_seconds = time.process_time() - start_time
        return root_histograms @ root_histograms.T

    def iterate_ground_truth(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each operator with its value and CPU seconds for every table."""
        for operator in self.dataset.operators:
            runs = load_ground_truth(self.dataset, operator, self.cache_directory)
            yield operator, runs["value"].to_numpy(), runs["seconds"].to_numpy()

    def build_model(self, y: np.ndarray, train: np.ndarray, size: int = 300) -> OperatorModel:
        """Build KGFarm's model from the cached outputs `y`."""
        meta_features, labels = [self.meta_features[index] for index in train], list(map(str, train))
        names = find_common_feature_names(meta_features)
        features = to_feature_matrices(meta_features, names) | {"embedding": self.vectors[train, :size]}
        return OperatorModel(self.spec, "", labels, labels, y[train], names, features, len(train))

    def predict_tables(self, model: OperatorModel, test: np.ndarray) -> pd.DataFrame:
        predictions = model.predict_batch(self.vectors[test], [self.meta_features[index] for index in test])
        return pd.DataFrame(map(vars, predictions))

    def predict_baselines(self, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
        forest = RandomForestRegressor(random_state=0).fit(self.summaries[train], y[train])
        similarities = self.similarities[np.ix_(test, train)]
        nearest = np.argsort(-similarities, 1)[:, :5]
        weights = 1 / np.sqrt(np.maximum(1 - np.take_along_axis(similarities, nearest, 1), 1e-9))
        return {
            "mean": np.full(len(test), y[train].mean()),
            "apollo": np.average(y[train][nearest], 1, weights),
            "forest": forest.predict(self.summaries[test]),
        }

    def compare_methods(self, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
        """Return each method's RMSE on `test`, and the coverage and warning rates of KGFarm's predictions."""
        model, predictions = self.build_model(y, train), self.predict_baselines(y, train, test)
        features = to_feature_matrices(self.meta_features, model.feature_names) | {"embedding": self.vectors}
        for name, kinds in [("embedding", ["embedding"]), ("no_embedding", FEATURE_KINDS)]:
            surrogate = Surrogate({kind: features[kind][train] for kind in kinds}, y[train])
            predictions[name] = surrogate.predict({kind: features[kind][test] for kind in kinds})[0]
        estimates = self.predict_tables(model, test)
        predictions["kgfarm"] = estimates["value"]
        return {
            **{name: root_mean_squared_error(y[test], y_pred) for name, y_pred in predictions.items()},
            "covered": np.mean((estimates["low"] <= y[test]) & (y[test] <= estimates["high"])),
            "signal": model.has_signal,
            "unlike": estimates["unlike_lake"].mean(),
            "tables": len(test),
        }


def _print_comparison(rows: list[dict[str, Any]]) -> None:
    results = pd.DataFrame(rows)
    means = results.groupby(["dataset", "operator"], sort=False).mean().drop(columns="tables")
    print(means.assign(to_forest=means["kgfarm"] / means["forest"]).to_string(float_format="{:.4g}".format))
    errors = means.drop(columns=["covered", "signal", "unlike"]).drop("adult", errors="ignore")
    ratios = np.exp(np.log(errors.div(errors["forest"], axis=0)).mean())
    print("RMSE over the forest's, geometric mean without adult:", ratios.round(3).to_dict())
    print(f"Covered by 90% intervals, pooled: {np.average(results['covered'], weights=results['tables']):.3f}")


def report_accuracy(experiments: list[Experiment], seeds: range) -> None:
    """Evaluate `model_operator`: run on a fifth of the tables, and average the RMSE on the others over `seeds`."""
    rows = []
    for experiment, seed in product(experiments, seeds):
        train = np.array(select_covering_tables(experiment.vectors, experiment.run_count, seed))
        shuffled = np.random.default_rng(seed).permutation(experiment.indices)
        random_train, random_test = np.split(shuffled, [experiment.run_count])
        for operator, y, _ in experiment.iterate_ground_truth():
            y_pred = experiment.predict_baselines(y, random_train, random_test)["forest"]
            scores = {"forest_random": root_mean_squared_error(y[random_test], y_pred)}
            scores |= experiment.compare_methods(y, train, np.setdiff1d(experiment.indices, train))
            rows.append({"dataset": experiment.dataset.name, "operator": operator, **scores})
    _print_comparison(rows)


def report_temporal_split(experiments: list[Experiment], seeds: range) -> None:
    """Select the same number of runs from the earlier half of a dataset, and report the RMSE on the later half."""
    rows = []
    for experiment, seed in product(experiments, seeds):
        if experiment.dataset.name in ("adult", "stocks"):  # Their tables are not ordered in time.
            continue
        order = np.argsort([name.rpartition("_")[2] for name in experiment.dataset.tables], kind="stable")
        earlier, later = np.array_split(order, 2)
        train = earlier[select_covering_tables(experiment.vectors[earlier], experiment.run_count, seed)]
        for operator, y, _ in experiment.iterate_ground_truth():
            scores = experiment.compare_methods(y, train, later)
            rows.append({"dataset": experiment.dataset.name, "operator": operator, **scores})
    _print_comparison(rows)


def report_paper_protocol(experiments: list[Experiment], seeds: range) -> None:
    """Evaluate `predict_operator` with the MLP on 12 held-out tables of each dataset, by selection and vector size."""
    results = pd.DataFrame([*_evaluate_selections(experiment, seeds.start) for experiment in experiments])
    print(results.to_string(index=False, float_format="{:.4g}".format))


def _evaluate_selections(experiment: Experiment, seed: int) -> Iterator[dict[str, Any]]:
    _, y, run_seconds = next(experiment.iterate_ground_truth())
    test, candidates = np.split(np.random.default_rng(seed).permutation(experiment.indices), [12])
    run_count, exhaustive_seconds = round(FRACTION * len(candidates)), run_seconds[candidates].sum()

    def make_row(method: str, y_pred: Any, seconds: float, setup_seconds: float) -> dict[str, Any]:
        return {
            "dataset": experiment.dataset.name,
            "method": method,
            "rmse": root_mean_squared_error(y[test], y_pred),
            "mae": mean_absolute_error(y[test], y_pred),
            "speedup": exhaustive_seconds / (seconds + setup_seconds),
            "amortized": exhaustive_seconds / seconds,
        }

    for name, y_pred in experiment.predict_baselines(y, candidates[:run_count], test).items():
        setup_seconds = experiment.similarity_seconds if name == "apollo" else 0
        yield make_row(name, y_pred, run_seconds[candidates[:run_count]].sum(), setup_seconds)

    @cache
    def fit_model(train: tuple[int, ...], size: int) -> tuple[OperatorModel, float]:
        model = experiment.build_model(y, np.array(train), size)
        _, surrogate_seconds = measure_cpu_time(lambda: model.method)  # The surrogate is fitted on first use.
        meta_feature_seconds = experiment.meta_feature_seconds_per_table * (len(train) + 1)
        return model, surrogate_seconds + run_seconds[list(train)].sum() + meta_feature_seconds

    for selection, size in product(SELECTIONS, VECTOR_SIZES):
        values, costs, vectors = [], [], experiment.vectors[:, :size]
        for index in test:
            selected, selection_seconds = measure_cpu_time(
                select_tables, selection, vectors[candidates], vectors[index], run_count
            )
            model, fit_seconds = fit_model(tuple(candidates[selected]), size)
            estimates, prediction_seconds = measure_cpu_time(experiment.predict_tables, model, [index])
            values.append(estimates["value"][0])
            costs.append(selection_seconds + fit_seconds + prediction_seconds)
        yield make_row(f"{selection} {size}", values, float(np.mean(costs)), experiment.embedding_seconds)


def report_encoder(experiments: list[Experiment], seeds: range) -> None:
    """Report how often a table's nearest neighbor is in its dataset, and how far noise moves its embedding."""
    labels = np.repeat(np.arange(len(experiments)), [len(experiment.indices) for experiment in experiments])
    for size in VECTOR_SIZES:
        vectors = np.vstack([experiment.vectors[:, :size] for experiment in experiments])
        unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = unit_vectors @ unit_vectors.T
        match_count = (labels[(cosines - 2 * np.eye(len(vectors))).argmax(1)] == labels).sum()
        print(
            f"Size {size}: {match_count} of {len(labels)} nearest neighbors are in the same dataset; "
            f"mean cosine across datasets {cosines[labels[:, None] != labels].mean():.2f}"
        )
    rng, levels = np.random.default_rng(seeds.start), [0.01, 0.05, 0.2, 0.5, 1]
    for name, scale_noise in {
        "noise std": lambda noise, level, row_quantiles: noise * level,
        "noise std, first column": lambda noise, level, row_quantiles: noise * level * (np.arange(noise.shape[1]) == 0),
        "fraction of noisy rows": lambda noise, level, row_quantiles: noise * (row_quantiles < level),
    }.items():
        distances = []
        for experiment in experiments:
            for index in rng.choice(experiment.indices, 10, replace=False):
                X = experiment.matrices[index]
                noise, row_quantiles = rng.normal(size=X.shape) * X.std(0), rng.random((len(X), 1))
                frames = [pd.DataFrame(X + scale_noise(noise, level, row_quantiles)) for level in [0, *levels]]
                vectors = np.array([embed_table(frame) for frame in frames])
                distances.append(np.linalg.norm(vectors[1:] - vectors[0], axis=1))
        means, monotonic_count = np.mean(distances, 0).round(2), (np.diff(distances) > 0).all(1).sum()
        print(f"{name} {levels}: distance {means}, strictly increasing in {monotonic_count} of {len(distances)}")


REPORTS = {
    "accuracy": report_accuracy,
    "time": report_temporal_split,
    "encoder": report_encoder,
    "paper": report_paper_protocol,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    datasets, parts = read_datasets(arguments.data_directory), arguments.parts or [*REPORTS, "speed"]
    experiments = [Experiment(dataset, arguments.cache) for dataset in datasets] if REPORTS.keys() & parts else []
    for part in parts:
        print(f"\n## {part}", flush=True)
        if part == "speed":
            report_speed(next(dataset for dataset in datasets if dataset.name == "household_power"), arguments.cache)
        else:
            REPORTS[part](experiments, range(arguments.seeds))


if __name__ == "__main__":
    main()
