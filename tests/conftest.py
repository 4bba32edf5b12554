import os

import pytest

from kgfarm import KGFarm
from kgfarm.demo.data import write_demo_data
from tests.support.postgresql import INITDB, run_postgresql
from tests.support.processes import run_dask_cluster

# Set before any process starts, so that no S3 client contacts another machine for data or credentials.
os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
)


@pytest.fixture(autouse=True)
def clear_environment_settings(monkeypatch):
    for name in ("KGFARM_WORKSPACE", "KGFARM_USER", "KGFARM_PASSWORD", "KGFARM_AUTHORIZATION"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def scheduler():
    with run_dask_cluster() as (address, _):
        yield address


@pytest.fixture(scope="session")
def postgresql_server():
    if not INITDB and not os.environ.get("CI"):
        pytest.skip("PostgreSQL's initdb is not installed.")
    with run_postgresql() as url:
        yield url


@pytest.fixture(scope="session")
def demo_data_directory(tmp_path_factory):
    """The demo's directory. Tests must not change it."""
    directory = tmp_path_factory.mktemp("demo") / "lake"
    write_demo_data(directory)
    return directory


@pytest.fixture(scope="session")
def demo_farm(demo_data_directory):
    """A workspace with the demo's data. Tests must not change it."""
    farm = KGFarm(demo_data_directory.parent / "workspace")
    farm.ingest(demo_data_directory)
    return farm
