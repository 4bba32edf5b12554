"""The `speed` part of `benchmarks.operators`: the CPU time of a whole dataset through `KGFarm`, and of embedding."""

import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.operator_datasets import OperatorDataset, load_ground_truth
from kgfarm import KGFarm
from kgfarm.operators.builtin import BUILTIN_OPERATORS
from kgfarm.utils.dataframe_validation import normalize_dtypes


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its workers."""
    parent = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [parent, *parent.children(recursive=True)])


def report_speed(dataset: OperatorDataset, cache_directory: Path) -> None:
    frames, operator, call_seconds = list(dataset.tables.values()), dataset.operators[0], []
    ground_truth = load_ground_truth(dataset, operator, cache_directory)

    def run_timed_mlp(frame: pd.DataFrame) -> float:
        start_time = time.process_time()
        value = BUILTIN_OPERATORS[operator](normalize_dtypes(frame), dataset.target)
        call_seconds.append(time.process_time() - start_time)
        return value

    with TemporaryDirectory() as directory:
        data_directory = Path(directory, dataset.name)
        data_directory.mkdir()
        for name, frame in dataset.tables.items():
            frame.to_parquet(data_directory / f"{name}.parquet")
        farm, cpu_readings = KGFarm(Path(directory, "workspace")), [get_cpu_seconds()]
        farm.ingest(data_directory, workers=1, progress=False)
        cpu_readings.append(get_cpu_seconds())
        estimates = farm.estimate_tables(farm.model_operator(run_timed_mlp, dataset.name, dataset.target))
        cpu_readings.append(get_cpu_seconds())
    ingest_seconds, modeling_seconds = np.diff(cpu_readings)
    was_run, run_seconds = estimates["ran"].to_numpy(), sum(call_seconds)
    # The cached times come from another process, so they are rescaled by the calls that were just timed.
    exhaustive_seconds = ground_truth["seconds"].sum() * run_seconds / ground_truth["seconds"][was_run].sum()
    start_time = time.process_time()
    for frame in frames:
        farm.embed_table(frame)
    embedding_seconds, overhead_seconds = time.process_time() - start_time, modeling_seconds - run_seconds
    errors = (estimates["value"] - ground_truth["value"].to_numpy())[~was_run]
    print(f"The MLP on all {len(frames)} tables, already in memory: {exhaustive_seconds:.1f} s")
    print(f"{len(call_seconds)} runs {run_seconds:.1f} s; reading, meta-features and fitting {overhead_seconds:.1f} s")
    print(f"RMSE on the other tables: {np.sqrt(np.mean(errors**2)):.3f}")
    for name, setup_seconds in {"embedding": embedding_seconds, "the whole ingest": ingest_seconds}.items():
        speedup = exhaustive_seconds / (setup_seconds + modeling_seconds)
        break_even_ms = 1000 * (setup_seconds + overhead_seconds) / len(errors)
        print(f"With {name} ({setup_seconds:.1f} s): speedup {speedup:.2f}, break-even at {break_even_ms:.0f} ms a run")
    _report_embedding_speed(frames, exhaustive_seconds / len(frames))


def _report_embedding_speed(frames: list[pd.DataFrame], fit_seconds: float) -> None:
    long_frame = pd.concat(frames * 2, ignore_index=True)
    wide_frame = pd.DataFrame(np.random.default_rng(0).random((2000, 5000)))
    for frame in [frames[0], long_frame.iloc[:10, :3], long_frame.head(10**6), wide_frame]:
        seconds = min(timeit.repeat(partial(KGFarm().embed_table, frame), timer=time.process_time, number=1, repeat=5))
        print(f"embed_table of {frame.shape}: {seconds * 1000:.1f} ms, 1/{fit_seconds / seconds:.0f} of one MLP fit")
