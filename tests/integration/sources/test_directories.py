import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable, write_deltalake

from kgfarm import KGFarmError
from kgfarm.cli import main
from tests.support.files import write_files
from tests.support.graphs import get_quads

CSV = "a,b\n1,2\n3,4\n"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def write_parts(directory, parts):
    for name, columns in parts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), directory / name)
    return directory


def list_tables(farm):
    return farm.get_tables()["table"].tolist()


EVENTS = {
    "events/country=DK/zip=007/part-0.parquet": {"n": [1, 2]},
    "events/country=S%2FE/zip=__HIVE_DEFAULT_PARTITION__/part-0.parquet": {"n": [3.5], "added": ["x"]},
}


@pytest.mark.parametrize("path", ["", "events"])
def test_hive_partitions_are_one_table_with_their_columns(farm, directory, path):
    write_files(write_parts(directory, EVENTS), {"events/_SUCCESS": "", "events/_temporary/0/part-0.parquet": ""})
    assert farm.ingest(directory / path).skipped.empty
    assert list_tables(farm) == ["events"]
    assert farm.load_table("events").fillna("").to_dict("list") == {
        "n": [1, 2, 3.5],
        "added": ["", "", "x"],
        "country": ["DK", "DK", "S/E"],
        "zip": ["007", "007", ""],
    }
    write_parts(directory, {"events/country=NO/zip=1/part-0.parquet": {"n": [4]}})
    assert farm.ingest(directory / "events/country=NO").tables == 1
    assert list_tables(farm) == ["events"] and len(farm.load_table("events")) == 4


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["t/part-00000-c000.snappy.parquet", "t/part-00001-c000.snappy.parquet"], ["t"]),
        (["t/part.0.parquet", "t/lookup.parquet"], ["t", "t/lookup.parquet"]),
        (["t.parquet/0.parquet", "t.parquet/1.parquet"], ["t.parquet"]),
        (["t/k=1/data_0.parquet", "t/k=2/data_0.parquet"], ["t"]),
        (["part.parquet", "partsupp.parquet"], ["part.parquet", "partsupp.parquet"]),
        (["day=1/orders.parquet", "day=1/users.parquet"], ["day=1/orders.parquet", "day=1/users.parquet"]),
    ],
)
def test_parts_are_recognized_by_their_paths(farm, directory, files, expected):
    farm.ingest(write_parts(directory, {name: {"n": [index]} for index, name in enumerate(files)}))
    assert list_tables(farm) == expected


def test_part_that_is_ingested_alone_is_a_table_until_its_directory_is_ingested(farm, directory):
    write_parts(directory, {"part-0.parquet": {"n": [1]}, "part-1.parquet": {"n": [2]}})
    farm.ingest(directory / "part-0.parquet")
    assert list_tables(farm) == ["part-0.parquet"]
    farm.ingest(directory)
    assert list_tables(farm) == ["data"] and farm.load_table("data")["n"].tolist() == [1, 2]


def test_parts_with_conflicting_types_lose_no_value(farm, directory):
    parts = {"t/part-0.parquet": {"code": [1], "empty": [None]}, "t/part-1.parquet": {"empty": [2], "code": ["A"]}}
    farm.ingest(write_parts(directory, parts))
    assert farm.load_table("t").fillna({"empty": 0}).to_dict("list") == {"code": ["1", "A"], "empty": [0, 2]}


def test_damaged_part_is_named_and_removes_nothing(farm, directory):
    farm.ingest(write_parts(directory, EVENTS))
    quads = get_quads(farm)
    write_files(directory, {"events/country=NO/zip=1/part-0.parquet": "truncated"})
    [(path, reason)] = farm.ingest(directory).skipped_rows
    assert path == "events" and "country=NO" in reason and get_quads(farm) == quads


def test_pipeline_that_reads_the_directory_is_linked_to_its_table(farm, directory):
    script = "import pandas as pd\ndf = pd.read_parquet('events/')\ndf['n'] = df['n'].fillna(0)\n"
    farm.ingest(write_files(write_parts(directory, EVENTS), {"clean.py": script}))
    assert farm.get_operations()[["table", "column"]].to_numpy().tolist() == [["events", "n"]]


def test_command_does_not_overwrite_a_part_of_its_input(farm, directory):
    farm.ingest(write_parts(directory, EVENTS))
    arguments = ["prepare", "events", "--target", "n", "-o", str(directory / next(iter(EVENTS)))]
    assert "inside the directory" in CliRunner().invoke(main, ["-w", str(farm.workspace.directory), *arguments]).stderr


@pytest.mark.parametrize("configuration", [None, {"delta.enableDeletionVectors": "true"}])
def test_delta_table_is_read_at_its_current_version(farm, directory, configuration):
    for start in (0, 150):
        rows = pa.table({"id": range(start, start + 150), "region": ["a b", "c/d", None] * 50})
        write_deltalake(
            directory / "customers", rows, mode="append", partition_by="region", configuration=configuration
        )
    farm.ingest(directory)
    DeltaTable(directory / "customers").delete("id < 100")
    DeltaTable(directory / "customers").create_checkpoint()
    assert farm.ingest(directory).tables == 1 and list_tables(farm) == ["customers"]
    rows = farm.load_table("customers")
    assert sorted(rows["id"]) == list(range(100, 300)) and set(rows["region"].dropna()) == {"a b", "c/d"}


def test_damaged_delta_log_is_skipped_and_removes_nothing(farm, directory):
    write_deltalake(directory / "t", pa.table({"id": [1]}))
    farm.ingest(directory)
    write_files(directory, {f"t/_delta_log/{1:020}.json": "{truncated"})
    assert farm.ingest(directory).skipped["path"].tolist() == ["t"] and list_tables(farm) == ["t"]


def test_data_files_that_are_not_read_are_listed(farm, directory):
    files = {"book.xlsb": "?", "empty.jsonl": "", "model.sav": "?", "other.db": "?"}
    assert farm.ingest(write_files(directory, files | {"photo.png": "?"})).skipped["path"].tolist() == list(files)


def test_empty_source_directory_raises_and_removes_nothing(farm, directory):
    farm.ingest(write_files(directory, {"a.csv": CSV}))
    (directory / "a.csv").unlink()
    with pytest.raises(KGFarmError, match="kgfarm forget data"):
        farm.ingest(directory)
    assert list_tables(farm) == ["a.csv"]


def test_subdirectory_of_a_source_updates_only_that_part(farm, directory):
    farm.ingest(write_files(directory, {"a.csv": CSV, "sub/b.csv": CSV, "sub/c.csv": CSV}))
    (directory / "a.csv").unlink()
    (directory / "sub/c.csv").unlink()
    report = farm.ingest(directory / "sub")
    assert (report.unchanged, report.removed, len(farm.get_sources())) == (1, 1, 1)
    assert list_tables(farm) == ["a.csv", "sub/b.csv"]


@pytest.mark.parametrize("inner_first", [True, False])
def test_nested_sources_contain_each_file_once(farm, directory, inner_first):
    write_files(directory, {"a.csv": CSV, "sub/b.csv": CSV})
    for path, name in [(directory, "outer"), (directory / "sub", "inner")][:: -1 if inner_first else 1]:
        farm.ingest(path, name=name)
    assert farm.get_tables()[["source", "table"]].to_numpy().tolist() == [["inner", "b.csv"], ["outer", "a.csv"]]
    write_files(directory, {"sub/b.csv": f"{CSV}5,6\n"})
    assert farm.ingest(directory).tables == 1 and len(farm.load_table("b")) == 3


def test_moved_directory_keeps_its_database_and_partitioned_tables(farm, directory, tmp_path):
    with duckdb.connect(directory / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS a")
    farm.ingest(write_parts(directory, EVENTS))
    farm.move_source("data", shutil.move(directory, tmp_path / "moved"))
    assert farm.ingest(tmp_path / "moved").unchanged == 2 and len(farm.load_table("t")) == 1


@pytest.fixture
def http_url(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/data/"
        server.shutdown()


def test_http_source_decodes_names_and_reads_changed_files_again(farm, directory, http_url):
    write_files(directory, {"my table.csv": CSV, "sub dir/50% #1.csv": CSV})
    assert farm.ingest(http_url).skipped.empty
    assert list_tables(farm) == ["my table.csv", "sub dir/50% #1.csv"]
    write_files(directory, {"my table.csv": CSV.replace("4", "5")})
    report = farm.ingest(http_url)
    assert (report.tables, report.unchanged) == (1, 1)
    assert farm.load_table("my table")["b"].tolist() == [2, 5]


def test_duckdb_relation_is_accepted_as_a_frame(farm, directory):
    customers = pd.DataFrame({"customer_id": range(1001, 1041), "age": range(20, 60)})
    farm.ingest(write_files(directory, {"customers.csv": customers.to_csv(index=False)}))
    relation = duckdb.connect().sql("SELECT 1003 AS customer_id UNION ALL SELECT 1001")
    enriched = farm.enrich(relation, {"table": "customers", "left_on": "customer_id", "right_on": "customer_id"})
    assert isinstance(enriched, duckdb.DuckDBPyRelation) and enriched.fetchall() == [(1003, 22), (1001, 20)]
    assert len(farm.recommend_cleaning_operations(relation)) == 1
