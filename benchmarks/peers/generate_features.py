"""Runs OpenFE or AutoGluon's feature generator, in the peer's environment.

Each line of standard input names a directory that contains train, test and target Parquet files. The prepared
rows replace the first two, and the peer's CPU and wall time is printed as a line of JSON.
"""

import contextlib
import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pandas as pd


def run_openfe(train: pd.DataFrame, test: pd.DataFrame, y: pd.DataFrame, task: str, module: ModuleType) -> tuple:
    # LightGBM rejects many characters in names, and any text that is not a category.
    combined = pd.concat([train, test], ignore_index=True)
    combined.columns = [f"c{index}" for index in range(combined.shape[1])]
    combined = combined.astype(dict.fromkeys(combined.select_dtypes(exclude="number"), "category"))
    train, test = combined[: len(train)], combined[len(train) :]
    if task == "classification":
        y = y.apply(lambda column: column.factorize()[0])
    features = module.OpenFE().fit(data=train, label=y, task=task, n_jobs=1, verbose=False)
    return module.transform(train, test, features[:10], n_jobs=1)  # Ten, as in OpenFE's example.


def run_autogluon(train: pd.DataFrame, test: pd.DataFrame, y: pd.DataFrame, task: str, module: ModuleType) -> tuple:
    generator = module.AutoMLPipelineFeatureGenerator(verbosity=0)
    return generator.fit_transform(train, y.iloc[:, 0]), generator.transform(test)


def main() -> None:
    peers = {"openfe": (run_openfe, "openfe"), "autogluon": (run_autogluon, "autogluon.features.generators")}
    run_peer, module_name = peers[sys.argv[1]]
    # The environment has only one peer, and may have an older Python without `lazy import`.
    module = import_module(module_name)
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The peers' workers write to standard output.
    for line in sys.stdin:
        job = json.loads(line)
        with contextlib.chdir(job["directory"]):
            inputs = [pd.read_parquet(f"{name}.parquet") for name in ("train", "test", "target")]
            cpu_start, wall_start = sum(os.times()[:4]), time.perf_counter()
            frames = run_peer(*inputs, job["task"], module)
            seconds = {"cpu": sum(os.times()[:4]) - cpu_start, "wall": time.perf_counter() - wall_start}
            for name, frame in zip(("train", "test"), frames, strict=True):
                sparse_columns = [column for column in frame if isinstance(frame[column].dtype, pd.SparseDtype)]
                dense_frame = frame.assign(
                    **{column: frame[column].sparse_columns.to_dense() for column in sparse_columns}
                )
                for column in dense_frame.select_dtypes("category"):
                    dense_frame[column] = "v" + dense_frame[column].astype(
                        "string"
                    )  # Parquet preserves only text categories.
                dense_frame.reset_index(drop=True).to_parquet(Path(f"{name}.parquet"))
        print(json.dumps(seconds), file=responses, flush=True)


if __name__ == "__main__":
    main()
