import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from kgfarm import KGFarm


@pytest.fixture(autouse=True, scope="module")
def single_thread_limit():
    with threadpool_limits(1):
        yield


@pytest.fixture
def farm(tmp_path):
    return KGFarm(tmp_path / "workspace")


@pytest.fixture
def houses():
    """Synthetic data with every column type, nulls, a shuffled index, and a target that depends on a product."""
    rng, row_count = np.random.default_rng(0), 240
    X = pd.DataFrame(
        {
            "house_id": np.arange(row_count) + 1000,
            "width": rng.uniform(2, 20, row_count),
            "depth": rng.uniform(2, 20, row_count),
            "rooms": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(1, 7, row_count)),
            "income": rng.lognormal(10, 1.2, row_count),
            "city": rng.choice(np.array(["Oslo", "Rome", "Lima", None]), row_count),
            "garden": rng.random(row_count) < 0.4,
            "listed": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D"),
            "note": [
                " ".join(rng.choice(["a", "sunny", "quiet", "damp", "old", "flat", "near", "the", "park"], 6))
                for _ in range(row_count)
            ],
        },
        index=rng.permutation(row_count),
    )
    y = X["width"] * X["depth"] + 30 * (X["city"] == "Oslo") + rng.normal(0, 3, row_count)
    return X, y.rename("price")
