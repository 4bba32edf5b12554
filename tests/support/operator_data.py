"""Synthetic tables for operator models."""

import numpy as np
import pandas as pd

from kgfarm import KGFarm


def make_table(seed, noise=None, rows=120):
    """Return a table whose target `y` is a nonlinear function of its inputs, with a noise level that varies by seed."""
    rng = np.random.default_rng(seed)
    noise = np.exp(rng.uniform(-1, 1.5)) if noise is None else noise
    a, b = rng.normal(rng.uniform(8, 12), 2, rows), rng.gamma(2, 30, rows)
    y = 3 * a + np.sqrt(b) + rng.normal(0, noise, rows)
    return pd.DataFrame({"a": a, "b": b, "shift": rng.choice(["day", "night"], rows), "y": y}).round(4)


def create_plants_farm(directory, table_count):
    """Ingest `table_count` tables, with seeds from 0, as the dataset `plants` of the source `directory / "lake"`."""
    dataset_directory = directory / "lake" / "plants"
    dataset_directory.mkdir(parents=True)
    for seed in range(table_count):
        make_table(seed).to_csv(dataset_directory / f"{seed:02}.csv", index=False)
    farm = KGFarm(directory / "workspace")
    farm.ingest(dataset_directory.parent, workers=1)
    return farm
