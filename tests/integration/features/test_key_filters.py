"""Filtering and partitioning a source by the input's keys must change no feature."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

from kgfarm.features import executor, sources
from kgfarm.features.definitions import (
    Aggregate,
    Column,
    InputColumn,
    Lookup,
    RowSet,
    TableJoin,
    get_source_columns,
)
from kgfarm.features.key_filters import filter_loaded_sources
from kgfarm.features.sources import TableSource
from kgfarm.synthesis.sample import SourceCache
from kglids_ingest.errors import InputError
from kglids_ingest.tables import LogicalType
from tests.support.key_datasets import create_farm

ORDERS = pd.DataFrame(
    {
        "customer": ["1", "1.0", "2", "a", "a", None, "b"],
        "store_id": [7, 7, 8, 9, 9, 7, 10],
        "amount": [1.5, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0],
    }
)
STORES = pd.DataFrame({"store_id": [7, 8, 9, 10], "area": [0.5, 20.0, 300.0, 4000.0]})
KEYS, ROWS = (InputColumn("customer"),), RowSet("orders", ("customer",))
AMOUNT, STORE = Column("amount", LogicalType.FLOAT), Lookup(KEYS, ROWS, Column("store_id", LogicalType.INT))
TOTAL = Aggregate(KEYS, ROWS, AMOUNT, "sum")
STORE_TOTAL = Aggregate((STORE,), RowSet("orders", ("store_id",)), AMOUNT, "sum")
ROWS_WITH_STORES = replace(ROWS, joins=(TableJoin(0, ("store_id",), "stores", ("store_id",), is_to_one=True),))
AREA = Aggregate(KEYS, ROWS_WITH_STORES, Column("area", LogicalType.FLOAT, 1), "max")


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    files = {"shop/orders.parquet": ORDERS, "shop/stores.parquet": STORES}
    return create_farm(tmp_path_factory.mktemp("shop"), files)._read_catalog()


def make_sources(catalog, features):
    return {
        name: TableSource.from_catalog(catalog, catalog.tables.find(name).iri, columns)
        for name, columns in get_source_columns(features).items()
    }


def stream_sources(monkeypatch):
    monkeypatch.setattr(sources, "MAX_IN_MEMORY_CELLS", 0)
    monkeypatch.setattr(executor, "_PARTITION_ROWS", 2)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([1, 2, 3], {TOTAL: [3.5, 4, 0], STORE_TOTAL: [35.5, 4, None], AREA: [0.5, 20, None]}),
        ([1.0, None], {TOTAL: [3.5, None], STORE_TOTAL: [35.5, None], AREA: [0.5, None]}),
        ([1.0, 1.5], {TOTAL: [3.5, 0]}),
        ([True], {TOTAL: [3.5]}),
        ([" a ", "2.00", "1", "a"], {TOTAL: [24, 4, 3.5, 24], AREA: [300, 20, 0.5, 300]}),
        ([], {TOTAL: [], AREA: []}),
    ],
)
def test_a_filter_keeps_every_matching_row(catalog, monkeypatch, keys, expected, is_loaded):
    stream_sources(monkeypatch)
    for feature, values in expected.items():
        tables = {name: each.load() if is_loaded else each for name, each in make_sources(catalog, [feature]).items()}
        [actual] = executor.compute_features([feature], pd.DataFrame({"customer": keys}), None, tables)
        pd.testing.assert_series_equal(actual, pd.Series(values, dtype=float))


def test_a_filter_follows_joins_and_keys_from_other_rows(catalog):
    features = [STORE, STORE_TOTAL, AREA]
    tables = {name: source.load() for name, source in make_sources(catalog, features).items()}
    filtered = filter_loaded_sources(features, tables, pa.table({"customer": [1]}))
    assert filtered["orders"].rows["amount"].to_pylist() == [1.5, 2, 32]
    assert filtered["stores"].rows["area"].to_pylist() == [0.5]


def test_a_search_keeps_only_the_sampled_keys_of_a_large_table(catalog, monkeypatch):
    stream_sources(monkeypatch)
    cache, frame = SourceCache(catalog), pd.DataFrame({"customer": ["a", "2"]})
    cache.tables["orders"] = catalog.tables.find("orders").iri
    assert cache.load_sources([TOTAL], frame)["orders"].rows["amount"].to_pylist() == [4, 8, 16]
    monkeypatch.delattr(TableSource, "_read_chunks")
    assert cache.load_sources([STORE], frame)["orders"].rows["store_id"].to_pylist() == [8, 9, 9]


@pytest.mark.parametrize("feature", [TOTAL, STORE_TOTAL], ids=["partitioned", "copied"])
def test_an_error_while_streaming_is_raised_unchanged(catalog, monkeypatch, feature):
    read_chunks, error = TableSource._read_chunks, InputError("Cannot read orders.parquet.")

    def read_chunks_and_fail(source):
        yield from read_chunks(source)
        raise error

    stream_sources(monkeypatch)
    monkeypatch.setattr(TableSource, "_read_chunks", read_chunks_and_fail)
    with pytest.raises(InputError) as raised:
        executor.compute_features([feature], pd.DataFrame({"customer": [1]}), None, make_sources(catalog, [feature]))
    assert raised.value is error


def test_a_query_that_cannot_spill_runs_without_the_memory_limit(catalog, monkeypatch):
    monkeypatch.setattr(executor, "_MAX_UNGROUPED_PAIRS", 0)
    monkeypatch.setattr(executor, "_LARGE_QUERY_SETTINGS", {"memory_limit": "100KB"})
    [actual] = executor.compute_features([TOTAL], pd.DataFrame({"customer": [1]}), None, make_sources(catalog, [TOTAL]))
    assert actual.tolist() == [3.5]
