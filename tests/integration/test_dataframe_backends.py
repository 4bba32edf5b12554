import os
import shutil
import sys
from collections.abc import Callable
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
lazy from pyspark.sql import SparkSession

from kgfarm import KGFarmError, Preparer
from kgfarm.prepare import steps
from kgfarm.utils.dataframe_validation import normalize_dtypes
from kglids_ingest.tables.profiling.dataframe import embed_table
from tests.support.key_datasets import create_farm


class Backend(NamedTuple):
    from_pandas: Callable
    to_pandas: Callable


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java"):
        pytest.skip("PySpark needs Java")

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    session = builder.config("spark.sql.timestampType", "TIMESTAMP_NTZ").getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module", params=["polars", "polars-lazy", "arrow", "dask", "spark"])
def backend(request):
    if request.param == "spark":
        session = request.getfixturevalue("spark")
        session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "1100")
        return Backend(
            lambda df: session.createDataFrame(pa.Table.from_pandas(df)), lambda df: df.toArrow().to_pandas()
        )
    return {
        "polars": Backend(pl.from_pandas, pl.DataFrame.to_pandas),
        "polars-lazy": Backend(lambda df: pl.from_pandas(df).lazy(), lambda df: df.collect().to_pandas()),
        "arrow": Backend(pa.Table.from_pandas, pa.Table.to_pandas),
        "dask": Backend(lambda df: dd.from_pandas(df, npartitions=3), dd.DataFrame.compute),
    }[request.param]


@pytest.fixture(scope="module")
def orders(demo_farm):
    """Nulls and unmatched keys occur only in the last rows, so that partitions differ."""
    orders = demo_farm.load_table("orders").astype({"quantity": "Int64"})
    orders.loc[2900:, ["quantity", "channel", "customer_id", "product_id"]] = [pd.NA, None, "C0", 1]
    return orders


def make_sales(seed, row_count):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"till": rng.choice(["a", "b"], row_count), "total": rng.gamma(2, 30, row_count).round(2)})


@pytest.fixture(scope="module")
def farm_and_sum_model(tmp_path_factory):
    tables = {f"tills/{day}.parquet": make_sales(day, 1200 * day) for day in range(1, 11)}
    farm = create_farm(tmp_path_factory.mktemp("tills"), tables)
    return farm, farm.model_operator("sum", "tills", "total", fraction=1)


def assert_backend_parity(backend, function, frame):
    result = function(converted_frame := backend.from_pandas(frame))
    assert type(result) is type(converted_frame)
    actual, expected = normalize_dtypes(backend.to_pandas(result)), normalize_dtypes(function(frame))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_recommendations_match_pandas(backend, demo_farm, orders):
    for function in (
        demo_farm.recommend_cleaning_operations,
        demo_farm.recommend_data_transformations,
        demo_farm.search_enrichment_options,
    ):
        pd.testing.assert_frame_equal(function(backend.from_pandas(orders)), function(orders))


@pytest.mark.parametrize("table", ["products", "customers", "surveys"])
def test_enrich_matches_pandas(backend, demo_farm, orders, table):
    assert_backend_parity(backend, lambda df: demo_farm.enrich(df, table, freshness=20), orders)


def test_steps_match_pandas(backend, demo_farm, orders):
    recommendations = demo_farm.recommend_data_transformations(orders)
    assert_backend_parity(backend, lambda df: demo_farm.clean(df, "fillna"), orders)
    assert_backend_parity(backend, lambda df: demo_farm.apply_transformation(df, recommendations)[0], orders)


def test_fitted_preparer_matches_pandas(backend, orders):
    X, y = orders.drop(columns="returned"), orders["returned"]
    assert_backend_parity(backend, Preparer(effort="instant").fit(X[:500], y[:500]).transform, X)


def test_target_stays_aligned_with_its_rows(demo_farm, orders, monkeypatch):
    X, y = orders.drop(columns="returned"), orders["returned"]
    expected = demo_farm.recommend_top_k_features(X, y)
    dask_frame, polars_frame = dd.from_pandas(orders, npartitions=3), pl.from_pandas(orders)
    for arguments in [
        (dask_frame, "returned"),
        (dask_frame[list(X)], dask_frame["returned"]),
        (polars_frame.drop("returned"), polars_frame["returned"]),
    ]:
        pd.testing.assert_frame_equal(demo_farm.recommend_top_k_features(*arguments), expected)
    monkeypatch.setattr("kgfarm.utils.dataframe_backends.SAMPLE_ROW_COUNT", 500)
    frame_with_target_copy = dask_frame.assign(copy=dask_frame["returned"])
    assert demo_farm.recommend_top_k_features(frame_with_target_copy, "returned")["feature"][0] == "copy"


def test_distributed_frame_is_transformed_lazily(demo_farm, orders):
    def load_partition(index):
        assert index == 0, "Only the first partition is read, to infer the result's schema."
        return orders

    step = demo_farm.clean(orders, "fillna", return_step=True)[1]
    assert step.transform(dd.from_map(load_partition, [0, 1], meta=orders[:0])).npartitions == 2


def test_operations_that_partitions_cannot_support_raise(demo_farm, orders):
    dask_frame = dd.from_pandas(orders, npartitions=3)
    with pytest.raises(KGFarmError, match="across partitions"):
        demo_farm.clean(dask_frame, "interpolate")
    with pytest.raises(KGFarmError, match="cross-fits"):
        demo_farm.apply_transformation(
            dask_frame, {"operation": "target_encoder", "columns": ["customer_id"]}, "returned"
        )
    with pytest.raises(KGFarmError, match="y must be a column name"):
        demo_farm.recommend_top_k_features(dask_frame, orders["returned"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_operator_prediction_on_a_long_frame_matches_pandas(backend, farm_and_sum_model, monkeypatch):
    monkeypatch.setattr("kgfarm.utils.dataframe_backends.SAMPLE_ROW_COUNT", 500)
    _, model = farm_and_sum_model
    df = make_sales(99, 9000)
    assert model.predict(df).value == pytest.approx(df["total"].sum(), rel=0.05)
    assert model.predict(backend.from_pandas(df)) == model.predict(df)


def test_embedding_of_a_long_distributed_frame_matches_pandas(farm_and_sum_model, monkeypatch):
    monkeypatch.setattr("kgfarm.utils.dataframe_backends.SAMPLE_ROW_COUNT", 500)
    farm, _ = farm_and_sum_model
    df = make_sales(99, 9000)
    dask_frame = dd.from_pandas(df, npartitions=7).reset_index(drop=True)
    np.testing.assert_array_equal(farm.embed_table(dask_frame), embed_table(df))


@pytest.mark.filterwarnings("error")
def test_dask_frames_do_not_depend_on_narwhals(orders):
    """Narwhals warns that it is dropping Dask, and will then no longer recognize a Dask frame."""
    dask_frame = dd.from_pandas(orders[["quantity", "channel"]], npartitions=3)
    assert steps.FillNa().fit_transform(dask_frame).compute().notna().all(axis=None)
