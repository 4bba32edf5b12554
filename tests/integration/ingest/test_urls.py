import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from moto.server import ThreadedMotoServer

from kgfarm import KGFarm, KGFarmError
from tests.support.graphs import get_quads
from tests.support.processes import find_free_port
from tests.support.table_stores import STORES


@pytest.fixture(scope="module")
def s3():
    """A local S3 server, whose address workers inherit through the environment."""
    server = ThreadedMotoServer("127.0.0.1", port := find_free_port(), verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield fsspec.filesystem("s3")
    server.stop()


def test_s3_bucket_produces_the_same_graph_as_a_local_directory(s3, demo_data_directory, demo_farm, tmp_path):
    url = f"s3://bucket/{demo_data_directory.name}"
    s3.mkdir("bucket")
    s3.put(str(demo_data_directory), url, recursive=True)
    s3.pipe(f"{url}/.hidden/x.csv", b"a,b\n1,2\n")
    farm = KGFarm(tmp_path)
    assert farm.ingest(url).skipped.empty
    assert [quad[3] for quad in get_quads(farm) - get_quads(demo_farm)] == [f'"{url}"']
    pd.testing.assert_frame_equal(farm.load_table("orders"), demo_farm.load_table("orders"))

    s3.pipe(f"{url}/shop/surveys.csv", b"a,b\n1,2\n")
    report = farm.ingest(f"{url}/")
    assert (report.tables, report.unchanged) == (1, 6)
    with pytest.raises(KGFarmError, match="missing"):
        farm.ingest("s3://bucket/nothing")


def test_s3_bucket_with_a_database_and_table_directories(s3, tmp_path):
    rows = pa.table({"id": [1, 2], "country": ["DK", "SE"]})
    (directory := tmp_path / "data").mkdir()
    for name in ("sqlite", "hive", "delta"):
        STORES[name](directory).write_table(name, rows)
    s3.mkdir("warehouse")
    s3.put(str(directory), "s3://warehouse/data", recursive=True)
    farm = KGFarm(tmp_path / "workspace")
    assert farm.ingest("s3://warehouse/data").skipped_rows == []
    for name in ("shop.sqlite/sqlite", "hive", "delta"):
        assert farm.load_table(name).to_dict("list") == rows.to_pydict()
    assert farm.ingest("s3://warehouse/data").unchanged == 3


def test_url_with_password_is_rejected_without_echoing_it(tmp_path):
    with pytest.raises(KGFarmError, match="password") as error_info:
        KGFarm(tmp_path).ingest("sftp://ann:hunter2@127.0.0.1/data")
    assert "hunter2" not in str(error_info.value)
