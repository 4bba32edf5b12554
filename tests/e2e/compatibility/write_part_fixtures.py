"""Write a workspace in which release 0.1.0 ingested Parquet parts as separate tables, with corrections on them.

Run it with that release installed: `python write_part_fixtures.py 0.1.0-parts.tar.xz`.
"""

import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from kgfarm import KGFarm

BUILD_DIRECTORY = Path("/tmp/kgfarm-part-fixtures")


def write_tables(directory):
    rng = np.random.default_rng(0)
    tables = {
        "customers/part-0.parquet": {"customer_id": range(1001, 1021), "age": rng.integers(18, 80, 20)},
        "customers/part-1.parquet": {"customer_id": range(1021, 1041), "age": rng.integers(18, 80, 20)},
        "stores.parquet": {"number": range(1, 6), "floor_area": rng.integers(100, 900, 5)},
    }
    for index, country in enumerate(["DK", "SE"]):
        days = pd.date_range("2024-01-01", periods=50)
        tables[f"orders/country={country}/part-0.parquet"] = {
            "order_id": 70001 + 50 * index + np.arange(50),
            "customer_id": rng.integers(1001, 1041, 50),
            "branch": rng.integers(1, 6, 50),
            "ordered_at": days,
            "paid": days + pd.Timedelta(days=2),
        }
    for name, columns in tables.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_parquet(directory / name)


def write_fixtures(archive_path):
    shutil.rmtree(BUILD_DIRECTORY, ignore_errors=True)
    write_tables(BUILD_DIRECTORY / "shop")
    farm, orders = KGFarm(BUILD_DIRECTORY / "workspace"), "orders/country=DK/part-0.parquet"
    farm.ingest(BUILD_DIRECTORY / "shop", progress=False)
    farm.declare_key(orders, "branch", "stores", "number")
    farm.confirm_key(orders, "customer_id", "customers/part-1.parquet", "customer_id")
    farm.set_event_time(orders, "paid")
    farm.rename_entity("customer_id", "shopper", table="customers/part-1.parquet")
    farm.compact()
    with tarfile.open(archive_path, "x:xz") as archive:
        for path in sorted(BUILD_DIRECTORY.iterdir()):
            archive.add(path, path.name, filter=lambda member: None if "/LOG" in member.name else member)


if __name__ == "__main__":
    write_fixtures(sys.argv[1])
