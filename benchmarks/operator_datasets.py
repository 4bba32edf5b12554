"""The six datasets of the operator benchmark, and the true output and cost of operators on each of their tables."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kgfarm.operators.builtin import BUILTIN_OPERATORS
from kgfarm.utils.dataframe_validation import normalize_dtypes


@dataclass(frozen=True)
class OperatorDataset:
    name: str
    target: str
    task: str
    tables: dict[str, pd.DataFrame]

    @property
    def operators(self) -> list[str]:
        """The two expensive built-in operators for the dataset's task."""
        suffix = "regressor" if self.task == "regression" else "classifier"
        return [f"mlp_{suffix}", f"boosting_{suffix}"]


def read_datasets(directory: Path) -> list[OperatorDataset]:
    datasets = []
    for row in pd.read_csv(directory / "lakes.csv").itertuples():
        # In `stocks`, the adjusted close often equals the target.
        frame = pd.read_parquet(directory / f"{row.lake}.parquet").drop(columns="Adj Close", errors="ignore")
        parts = normalize_dtypes(frame).groupby("part", sort=False)
        tables = {str(name): part.drop(columns="part").reset_index(drop=True) for name, part in parts}
        datasets.append(OperatorDataset(row.lake, row.target, row.task, tables))
    return datasets


def load_ground_truth(dataset: OperatorDataset, operator: str, cache_directory: Path) -> pd.DataFrame:
    """Return the value and CPU seconds of `operator` for every table, computing those not in `cache_directory`."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    with (cache_directory / f"{dataset.name}.{operator}.jsonl").open("a+") as file:
        file.seek(0)
        runs = {run["table"]: run for run in map(json.loads, file)}
        for name in [name for name in dataset.tables if name not in runs]:
            start_time = time.process_time()
            value = BUILTIN_OPERATORS[operator](dataset.tables[name], dataset.target)
            runs[name] = {"table": name, "value": value, "seconds": time.process_time() - start_time}
            print(json.dumps(runs[name]), file=file, flush=True)
    return pd.DataFrame(runs.values()).set_index("table").loc[list(dataset.tables)]
