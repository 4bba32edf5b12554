"""Synthetic tables for the tests of keys and joins."""

from itertools import product
from string import ascii_uppercase

import numpy as np
import pandas as pd

from kgfarm import KGFarm
from kgfarm.catalog.keys.name_matching import get_table_title

AIRPORT_CODES = ["".join(letters) for letters in product(ascii_uppercase, repeat=3)][::211]


def save_tables(directory, tables):
    """Write `tables`, a mapping of relative path to frame or columns, under `directory`, and return it."""
    for name, table in tables.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame(table)
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return directory


def create_farm(directory, tables):
    """Write `tables` to `directory / "lake"` and ingest them into a new workspace."""
    farm = KGFarm(directory / "workspace")
    farm.ingest(save_tables(directory / "lake", tables), workers=1, progress=False)
    return farm


def make_airline_tables(seed=0):
    rng = np.random.default_rng(seed)
    seasons = pd.DataFrame(list(product(range(2018, 2024), AIRPORT_CODES[:10])), columns=["year", "route_code"])
    flight_seasons = seasons.sample(400, replace=True, random_state=seed).reset_index(drop=True)
    return {
        "air/airports.csv": {"faa": AIRPORT_CODES, "altitude": rng.uniform(0, 3000, len(AIRPORT_CODES)).round(1)},
        "air/planes.parquet": {
            "plane_id": [str(plane_id) for plane_id in range(1, 41)],
            "seats": rng.choice([90, 180], 40),
        },
        "air/employees.csv": {
            "id": range(1, 31),
            "reports_to": pd.array([None, *rng.integers(1, 4, 29)], "Int64"),
            "birth_date": pd.date_range("1970-01-01", periods=30, freq="200D"),
        },
        "air/route_seasons.csv": seasons.rename(columns={"route_code": "route_key"}).assign(
            route_key=lambda frame: "R-" + frame["route_key"], fare=rng.uniform(50, 500, 60).round(2)
        ),
        "air/flights.csv": {
            "flight_id": range(1, 401),
            "origin": rng.choice(AIRPORT_CODES[:30], 400),
            "dest": rng.choice(AIRPORT_CODES, 400),
            "plane_id": rng.integers(1, 47, 400),  # Six ids have no parent row.
            "employee_id": rng.integers(1, 31, 400),
            "year": flight_seasons["year"],
            "route_key": "R-" + flight_seasons["route_code"],
            "bags": rng.integers(1, 30, 400),
            "delay": rng.normal(size=400).round(2),
        },
        "noise/levels.csv": {
            "station": AIRPORT_CODES[:40] * 3,
            "plane_id": list(range(1, 41)) * 3,
            "db": rng.random(120),
        },
        "contest/train.csv": {
            "id": range(1, 101),
            "x": rng.random(100),
            "kind": "a",
            "label": rng.random(100),
        },
        "contest/test.csv": {"id": range(1, 51), "x": rng.random(50), "kind": "b"},
    }


def format_key_pairs(keys):
    """Return "child.column parent.column" for each row of `keys`, a result of `get_keys`."""
    return {
        f"{get_table_title(row.fk_table)}.{row.fk_column} {get_table_title(row.pk_table)}.{row.pk_column}"
        for row in keys.itertuples()
    }


def find_best_option(farm, frame, table, kind=None):
    options = farm.search_enrichment_options(frame)
    return next(
        option for _, option in options.iterrows() if table in option["table"] and kind in (None, option["kind"])
    )
