"""A synthetic online shop, in which an order's `returned` flag depends mostly on the columns of other tables."""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from kglids_ingest.errors import InputError, KGFarmError

# This exact content identifies a directory that any release of the demo wrote, so it must not change.
_README = b"# Made-up data\n\n`kgfarm demo` generated these tables and notebooks. They describe nothing real.\n"
_START_DATE = pd.Timestamp("2024-01-01")
_CATEGORY_LOG_ODDS = {"shoes": 1.0, "clothing": 0.7, "electronics": 0.0, "garden": -0.6, "books": -1.2}


def _generate_tables() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    customer_count, product_count, order_count, month_count = 400, 60, 3000, 12
    customers = pd.DataFrame(
        {
            "customer_id": [f"C{1001 + index}" for index in range(customer_count)],
            "country": rng.choice(["Canada", "France", "Ghana", "Japan", "Norway"], customer_count),
            "age": rng.integers(18, 80, customer_count),
            "income": rng.lognormal(10.6, 0.7, customer_count).round(-1),
            "newsletter": rng.random(customer_count) < 0.4,
        }
    )
    products = pd.DataFrame(
        {
            "product_id": 501 + np.arange(product_count),
            "category": rng.choice(list(_CATEGORY_LOG_ODDS), product_count),
            "price": rng.lognormal(3.5, 0.9, product_count).round(2),
            "weight_kg": rng.lognormal(0, 0.8, product_count).round(2),
        }
    )
    satisfaction = 6.5 + rng.normal(0, 0.8, (customer_count, month_count)).cumsum(axis=1)
    surveys = pd.DataFrame(
        {
            "customer_id": customers["customer_id"].repeat(month_count).to_numpy(),
            "surveyed_at": np.tile(pd.date_range(_START_DATE, periods=month_count, freq="MS"), customer_count),
            "satisfaction": satisfaction.ravel().round(1),
        }
    )

    customer_indices = rng.integers(0, customer_count, order_count)
    product_indices = rng.integers(0, product_count, order_count)
    order_times = _START_DATE + pd.to_timedelta(np.sort(rng.integers(24, 365 * 24, order_count)), unit="h")
    orders = pd.DataFrame(
        {
            "order_id": 70001 + np.arange(order_count),
            "customer_id": customers["customer_id"].to_numpy()[customer_indices],
            "product_id": products["product_id"].to_numpy()[product_indices],
            "ordered_at": order_times,
            "channel": rng.choice(["app", "web", "phone"], order_count, p=[0.5, 0.4, 0.1]),
            "quantity": rng.geometric(0.6, order_count),
            "discount": rng.choice([0, 0.1, 0.2, 0.4], order_count),
        }
    )
    log_odds = (
        1.5 * orders["discount"]
        + products["category"].map(_CATEGORY_LOG_ODDS).to_numpy()[product_indices]
        + 0.6 * (np.log(products["price"].to_numpy()[product_indices]) - 3.5)
        + 0.8 * (np.log(customers["income"].to_numpy()[customer_indices]) - 10.6)
        - 0.5 * (satisfaction[customer_indices, order_times.month - 1] - 6.5)
    )
    orders["returned"] = (log_odds + rng.logistic(size=order_count) > 1).astype(int)
    for column in ("age", "income"):
        customers[column] = customers[column].mask(rng.random(customer_count) < 0.08)
    return {"customers": customers.astype({"age": "Int64"}), "products": products, "surveys": surveys, "orders": orders}


def write_demo_data(directory: Path) -> None:
    """Write the tables and pipelines to `directory`, which must be new, empty or written by an earlier call."""
    readme_path = directory / "README.md"
    is_demo_directory = readme_path.is_file() and readme_path.read_bytes() == _README
    if directory.is_file() or (not is_demo_directory and any(directory.glob("*"))):
        raise InputError(f"{directory} contains files that the demo did not write. Specify a new or empty directory.")
    try:
        (directory / "shop").mkdir(parents=True, exist_ok=True)
        readme_path.write_bytes(_README)
        for name, table in _generate_tables().items():
            table.to_csv(directory / "shop" / f"{name}.csv", index=False)
        (directory / "notebooks").mkdir(exist_ok=True)
        for template in files("kgfarm.demo").joinpath("notebooks").iterdir():
            path, code = directory / "notebooks" / template.name.removesuffix(".txt"), template.read_text("utf-8")
            path.write_text(_to_notebook_json(code) if path.suffix == ".ipynb" else code, "utf-8")
    except OSError as error:
        raise KGFarmError(f"{directory} cannot be written ({error.strerror}). Specify another directory.") from error


def _to_notebook_json(code: str) -> str:
    cells: list[dict[str, object]] = [
        {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": cell.strip()}
        for cell in code.split("\n\n")
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1)
