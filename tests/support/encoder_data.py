"""Synthetic tables for the tests of the table encoder."""

import numpy as np
import pandas as pd


def make_meter_readings(seed=0, row_count=1000):
    """Return four correlated columns with autocorrelated rows."""
    rng = np.random.default_rng(seed)
    load = pd.Series(rng.gamma(2, 1, row_count)).ewm(span=20).mean()
    volts = 240 - 3 * load + rng.normal(0, 0.3, row_count)
    return pd.DataFrame(
        {
            "load": load,
            "amps": 4.2 * load + rng.normal(0, 0.1, row_count),
            "volts": volts,
            "n": rng.poisson(load**3),
        }
    )
