from uuid import uuid4

import pytest

from kgfarm import KGFarm
from tests.support.postgresql import PASSWORD, execute_sql
from tests.support.table_stores import STORES


@pytest.fixture
def store(request, tmp_path, monkeypatch):
    """An empty source of the kind that the test is parametrized with."""
    if request.param != "postgresql":
        (tmp_path / "data").mkdir()
        return STORES[request.param](tmp_path / "data")
    server, database = request.getfixturevalue("postgresql_server"), f"shop_{uuid4().hex}"
    execute_sql(f"{server}/postgres", f"CREATE DATABASE {database}")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return STORES["postgresql"](f"{server}/{database}")


@pytest.fixture
def farm(tmp_path):
    return KGFarm(tmp_path / "workspace")
