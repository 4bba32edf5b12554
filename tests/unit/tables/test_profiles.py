import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rdflib
from pandas.testing import assert_frame_equal

from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import PREFIXES, RESOURCE
from kglids_ingest.tables import LogicalType, build_table_triples, profile_frame
from kglids_ingest.tables.readers import csv_parser
from kglids_ingest.tables.sketch import containment, deserialize_sketches, hash_values, serialize_sketches
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES


def make_orders(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "count": np.where(rng.random(row_count) < 0.1, np.nan, rng.poisson(5, row_count)),
            "price": rng.lognormal(3, 1, row_count),
            "paid": rng.random(row_count) < 0.7,
            "at": pd.to_datetime(rng.integers(1.6e9, 1.7e9, row_count), unit="s").as_unit("us"),
            "city": rng.choice(["Oslo", "Rome", 'A "B",\nC', None], row_count),
        }
    )


def to_comparable(profile):
    """Return the fields of each column profile in a form that supports `==`."""
    return {
        column.name: {
            **vars(column),
            "sketch": column.sketch.hashes.tolist(),
            "embedding": column.embedding.round(3).tolist(),
            "sample": None,
        }
        for column in profile.columns
    }


def test_statistics_agree_with_pandas():
    frame = make_orders(5000)
    for column in profile_frame(frame).columns:
        series = frame[column.name]
        assert (column.null_count, column.distinct_count) == (series.isna().sum(), series.nunique())
        if column.type in NUMERIC_TYPES:
            expected = [series.mean(), series.std(), series.skew(), *series.quantile([0.25, 0.5, 0.75])]
            assert [column.mean, column.std, column.skewness, *column.quartiles] == pytest.approx(expected)
        if column.type in (*NUMERIC_TYPES, LogicalType.DATE):
            assert (column.min, column.max) == (series.min(), series.max())


def test_infinities_are_counted_and_excluded_from_statistics():
    (column,) = profile_frame(pd.DataFrame({"x": [1, np.inf, -np.inf, np.nan, 3]})).columns
    assert (column.infinite_count, column.null_count, column.min, column.max, column.median) == (2, 1, 1, 3, 2)
    assert np.isfinite(column.embedding).all()


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(str),
        lambda frame: frame.sample(frac=1, random_state=0).iloc[:, ::-1],
    ],
)
def test_profile_is_invariant_to_dtype_backend_and_order(transform):
    frame = make_orders(300)
    expected, actual = profile_frame(frame), profile_frame(transform(frame))
    assert to_comparable(actual) == to_comparable(expected)
    assert actual.value_hash == expected.value_hash


def test_value_hash_is_equal_for_a_file_and_its_pandas_frame(profile_and_load, tmp_path):
    frame = make_orders(200).assign(zip=["00501", "02134"] * 100, land=["NA", "US"] * 100)
    profile, _ = profile_and_load(frame.to_csv(index=False))
    loaded = pd.read_csv(tmp_path / "table.csv")
    assert profile_frame(loaded.set_axis(range(8), axis=1)).value_hash == profile.value_hash
    loaded.loc[7, "price"] += 0.01
    assert profile_frame(loaded).value_hash != profile.value_hash


@pytest.mark.parametrize(
    "cells",
    [
        [],
        [None, None],
        [np.inf],
        [1e308, -1e308, 5e-324],
        [2**70, 1],
        np.array([2**64 - 1, 0], np.uint64),
        [Decimal("1.50"), None],
        [[1, 2], {"a": 1}],
        [b"\xff", b"a"],
        ["\ud83d", "\0"],
        [1j],
        pd.to_timedelta([1, None], unit="h"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.cut([1, 5], 2),
        pd.arrays.SparseArray([0.0, 1.5]),
    ],
    ids=str,
)
def test_unusual_dtypes_are_profiled(cells):
    series = pd.Series(cells, dtype=object if isinstance(cells, list) else None)
    (column,) = profile_frame(series.to_frame()).columns
    assert (column.null_count, column.distinct_count) == (series.isna().sum(), series.notna().sum())
    assert np.linalg.norm(column.embedding) == pytest.approx(1, abs=1e-4)


def test_duplicate_column_names_raise():
    with pytest.raises(KGFarmError, match="2 columns named 'x'"):
        profile_frame(pd.DataFrame([[1, 2]], columns=["x", "x"]))


def test_parquet_keeps_time_zones(profile_and_load, tmp_path):
    frame = pd.DataFrame({"at": pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Paris")})
    frame.to_parquet(tmp_path / "t.parquet")
    profile, loaded = profile_and_load(None, "t.parquet")
    assert_frame_equal(loaded, frame)
    assert profile.columns[0].min == frame["at"].min()


def test_many_chunks_give_the_same_profile_as_one(profile_and_load, request):
    frame = make_orders(6000).assign(late_float=1, late_text=2, late_order="03/04/2024", late_start=None, sparse="x")
    frame = frame.astype({name: object for name in frame if name.startswith("late")})
    frame.iloc[-1, 6:10] = [1.5, "two", "25/04/2024", 7]
    frame.loc[::7, "sparse"] = None
    text = "Title\n" + frame.to_csv(index=False, lineterminator="\n").replace(",\n2", "\n2") + "Source: us\n"
    expected_profile, expected = profile_and_load(text)
    request.getfixturevalue("small_chunks")
    chunked_profile, loaded = profile_and_load(text)
    assert_frame_equal(loaded, expected)
    assert loaded["id"].tolist() == list(range(6000)) and loaded["late_order"][0].month == 4
    assert (chunked_profile.value_hash, chunked_profile.guesses) == (
        expected_profile.value_hash,
        expected_profile.guesses,
    )
    for single, chunked in zip(expected_profile.columns, chunked_profile.columns, strict=True):
        for field in ("type", "distinct_count", "min", "max"):
            assert getattr(chunked, field) == getattr(single, field)
        for field in ("mean", "std", "skewness"):
            assert getattr(chunked, field) == pytest.approx(getattr(single, field), abs=1e-6)
        assert [chunked.median] == pytest.approx([single.median], rel=0.01) if single.median else not chunked.median
        assert np.array_equal(chunked.sketch.hashes, single.sketch.hashes)
        assert np.array_equal(chunked.sketch.row_hashes, single.sketch.row_hashes)
        assert chunked.embedding @ single.embedding > 0.98


@pytest.mark.parametrize(
    ("title", "footer"),
    [("", ""), ("Orders\n", "Total,1e9,,,,\n"), ("Orders\n\n", ""), ("", "Source: us\n")],
)
def test_parallel_read_of_a_large_file_gives_the_same_frame(profile_and_load, monkeypatch, large_orders, title, footer):
    frame, text = large_orders
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    assert len(text) > csv_parser.LARGE_FILE_BYTES
    profile, loaded = profile_and_load(title + text + footer)
    assert_frame_equal(loaded, frame)
    assert [column.distinct_count for column in profile.columns] == frame.nunique().tolist()


@pytest.fixture(scope="module")
def large_orders():
    frame = make_orders(101_000).drop(columns="at").astype({"count": "Int64"})
    frame = frame[["id", "price", "count", "paid", "city"]].assign(ref="R" + frame["id"].astype(str))
    return frame, frame.to_csv(index=False)


def test_equal_values_have_equal_hashes():
    assert len({*hash_values([1]), *hash_values([1.0]), *hash_values(["1", " 1 ", "1.0"])}) == 1
    assert hash_values(["-2.5"]) == hash_values([-2.5])
    assert len(set(hash_values(["a", "A", "7", "007", "1.1", "1.10"]))) == 6
    assert hash_values(["", None]).tolist() == hash_values([np.nan, None]).tolist() == [0, 0]
    paris = pd.Series(pd.to_datetime(["2024-01-01 10:00"])).dt.tz_localize("Europe/Paris")
    assert hash_values(paris) == hash_values(paris.dt.tz_convert("UTC").dt.as_unit("s"))


def test_containment_of_five_values_in_a_million():
    parent = deserialize_sketches(
        serialize_sketches(profile_frame(pd.DataFrame({"key": np.arange(1_000_000) * 2}), embed=False))
    )["key"]

    def compute_containment(values):
        return containment(profile_frame(pd.DataFrame({"x": values}), embed=False).columns[0].sketch, parent)

    assert compute_containment([2, 40, 600, 8000, 1_999_998]) == 1
    assert compute_containment(["2", "40", "601", "8001", "x"]) == 0.4
    assert compute_containment(np.arange(500_000)) == pytest.approx(0.5, abs=0.03)


def test_sketches_survive_serialization_and_corrupt_data_raises():
    frame = make_orders(3000)
    data = serialize_sketches(profile_frame(frame, embed=False))
    sketches = deserialize_sketches(data)
    assert sketches["id"].is_complete and len(sketches["price"].hashes) < 3000
    row_indices = pd.Index(hash_values(frame["id"])).get_indexer(sketches["id"].row_hashes)
    assert np.array_equal(sketches["city"].row_hashes, hash_values(frame["city"])[row_indices])
    for corrupt_data in (b"", data[:-100]):
        with pytest.raises(KGFarmError, match="Ingest again"):
            deserialize_sketches(corrupt_data)


def test_triples_parse_and_contain_no_cell_text(profile_and_load):
    names = ["unit price", "mass[kg]", "growth%", "a/b", "größe", ".."]
    profile, _ = profile_and_load(make_orders(20).set_axis(names, axis=1).to_csv(index=False))
    text = "\n".join(build_table_triples(profile, RESOURCE / "t").lines)
    prefixes = "".join(f"@prefix {name}: <{iri}> .\n" for name, iri in PREFIXES.items())
    graph = rdflib.Graph().parse(data=prefixes + text, format="turtle")
    names_by_iri = dict(graph.subject_objects(rdflib.URIRef(PREFIXES["schema"] + "name")))
    assert sorted(map(str, names_by_iri.values())) == sorted(names)
    assert "Oslo" not in text


def test_reader_is_imported_on_first_use(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    code = f"""
import sys
from kglids_ingest.tables import profile_file
profile_file({str(tmp_path / "table.csv")!r})
assert not {{"python_calamine", "pyarrow.parquet", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_package_import_loads_no_array_library():
    code = "import sys, kglids_ingest.tables; assert not {'pandas', 'numpy', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
