import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

from kgfarm import KGFarm, KGFarmError
from kgfarm.enrich import Enricher
from kglids_ingest.sources.databases.base import join_table_name, split_table_name
from kglids_ingest.sources.databases.sqlalchemy import SqlalchemyServer
from kglids_ingest.sources.databases.sqlite import SqliteFile
from tests.support.graphs import get_quads
from tests.support.postgresql import PASSWORD, open_cursor
from tests.support.processes import find_free_port
from tests.support.table_stores import DATABASE_STORES


def for_stores(*kinds):
    return pytest.mark.parametrize("store", kinds or DATABASE_STORES, indirect=True)


# No name or value suggests these keys, so only their declarations can.
SCHEMA = [
    "CREATE TABLE a (x INTEGER PRIMARY KEY, label TEXT)",
    "CREATE TABLE b (p INTEGER, q INTEGER, weight REAL, PRIMARY KEY (p, q))",
    "CREATE TABLE c (r INTEGER REFERENCES a, s INTEGER, t INTEGER, FOREIGN KEY (s, t) REFERENCES b (p, q))",
    "INSERT INTO a VALUES (1, 'one'), (2, 'two'), (3, 'three')",
    "INSERT INTO b VALUES (1, 1, 0.5), (1, 2, 1.5), (2, 1, 2.5)",
    "INSERT INTO c VALUES (1, 1, 2), (1, 2, 1)",
]


@for_stores()
def test_declared_keys_enter_the_graph_and_can_be_rejected(farm, store):
    store.execute_sql(*SCHEMA)
    farm.ingest(store.location)
    keys = farm.get_keys().query("status == 'declared'")
    assert set(zip(keys["fk_column"], keys["pk_table"], keys["pk_column"], strict=True)) == {
        ("r", store.get_name("a"), "x"),
        ("s", store.get_name("b"), "p"),
        ("t", store.get_name("b"), "q"),
    }
    assert farm.enrich(farm.load_table("c"), "b")["weight"].tolist() == [1.5, 2.5]
    farm.reject_key("c", "r", "a", "x")
    assert "r" not in set(farm.get_keys()["fk_column"])


@for_stores()
def test_view_follows_its_table(farm, store):
    store.execute_sql(*SCHEMA, "CREATE VIEW totals AS SELECT p, sum(weight) AS total FROM b GROUP BY p ORDER BY p")
    farm.ingest(store.location)
    assert farm.load_table("totals")["total"].tolist() == [2, 2.5]
    store.execute_sql("UPDATE b SET weight = 7.5 WHERE p = 2")
    assert farm.ingest(store.location).tables == 2
    assert farm.load_table("totals")["total"].tolist() == [2, 7.5]


@for_stores()
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET b = 3 - b",
        "DELETE FROM t WHERE a = 2",
        "DELETE FROM t WHERE a = 2; INSERT INTO t VALUES (2, 5)",
        "ALTER TABLE t ADD COLUMN c INTEGER DEFAULT 4",
        "ALTER TABLE t RENAME COLUMN b TO c",
        "ALTER TABLE t DROP COLUMN b; ALTER TABLE t ADD COLUMN b INTEGER DEFAULT 9",
    ],
)
def test_each_kind_of_change_is_detected(farm, store, statement):
    store.execute_sql("CREATE TABLE t (a INTEGER, b INTEGER)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    farm.ingest(store.location)
    rows = farm.load_table("t")
    store.execute_sql(*statement.split(";"))
    assert farm.ingest(store.location).tables == 1
    assert not farm.load_table("t").equals(rows)


@for_stores()
def test_unusual_names_stay_text(farm, store):
    table = '"a/b ""c""; DROP.py"'
    store.execute_sql(
        f'CREATE TABLE {table} ("x ""y"" %s ?" INTEGER, "größe" TEXT)', f"INSERT INTO {table} VALUES (1, 'ü')"
    )
    store.execute_sql("CREATE TABLE no_rows (id INTEGER)")
    report = farm.ingest(store.location)
    assert (report.tables, report.pipelines, report.skipped_rows) == (2, 0, [])
    assert farm.load_table(store.get_name('a%2Fb "c"; DROP.py')).to_dict("list") == {'x "y" %s ?': [1], "größe": ["ü"]}
    assert farm.load_table("no_rows").shape == (0, 1)


@pytest.mark.parametrize("names", [["a/b", "c"], ["50%", "%2F"], ["%252F", "%/25"]])
def test_table_name_splits_into_its_identifiers(names):
    assert split_table_name(join_table_name(*names)) == names


@for_stores("duckdb", "postgresql")
def test_schemas_comments_and_types(farm, store):
    store.execute_sql(
        "CREATE SCHEMA sales",
        "CREATE TYPE mood AS ENUM ('sad', 'ok')",
        "CREATE TABLE sales.t (price NUMERIC(9, 3), big NUMERIC(30), flag BOOLEAN, until DATE, seen TIMESTAMPTZ, "
        "wait INTERVAL, feeling mood, token UUID, opens TIME)",
        "INSERT INTO sales.t VALUES (1.234, 123456789012345678901234567890, true, 'infinity', '2024-01-01 10:00+02', "
        "'90 minutes', 'ok', '00000000-0000-0000-0000-000000000001', '09:30')",
        "INSERT INTO sales.t (price, until) VALUES (2.5, '2024-05-06')",
        "COMMENT ON COLUMN sales.t.price IS 'Net, in \"euros\"'",
    )
    farm.ingest(store.location)
    rows = farm.load_table("sales/t")
    assert rows.iloc[0].drop("until").tolist() == [
        *(1.234, "123456789012345678901234567890", True, pd.Timestamp("2024-01-01 08:00Z"), 5400, "ok"),
        *("00000000-0000-0000-0000-000000000001", "09:30:00"),
    ]
    assert rows["until"].tolist() == [pd.NaT, pd.Timestamp("2024-05-06")]
    assert farm.get_columns("t")["description"][0] == farm.get_columns()["description"][0] == 'Net, in "euros"'
    store.execute_sql("COMMENT ON COLUMN sales.t.price IS 'Gross'")
    farm.ingest(store.location)
    assert farm.get_columns("t")["description"][0] == "Gross"


@for_stores("sqlite")
def test_sqlite_column_is_read_as_its_widest_storage_class(farm, store):
    store.execute_sql(
        "CREATE TABLE t (late, number NUMERIC, mixed INTEGER, flag BOOLEAN, bytes)",
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 20000) "
        "INSERT INTO t SELECT NULL, i, i, i % 2, NULL FROM n",
        "INSERT INTO t VALUES ('text', 0.5, 'C7', NULL, x'ff')",
    )
    farm.ingest(store.location / "shop.sqlite")
    rows = farm.load_table("t")
    assert rows.iloc[-1].drop("flag").tolist() == ["text", 0.5, "C7", r"\xff"]
    assert (len(rows), rows["mixed"][0], rows["flag"].dtype) == (20001, "1", "boolean")
    with closing(SqliteFile(store.location / "shop.sqlite")) as database:
        assert len({database.get_fingerprint("t") for _ in range(10)}) == 1


@for_stores("sqlite")
def test_sqlite_log_is_read_and_never_created(farm, store):
    store.execute_sql("PRAGMA journal_mode = WAL", "CREATE TABLE t (a)", "INSERT INTO t VALUES (1)")
    farm.ingest(f"sqlite:///{store.location}/shop.sqlite")
    assert [path.name for path in store.location.iterdir()] == ["shop.sqlite"]
    with hold_connection("sqlite3", store.location / "shop.sqlite", "INSERT INTO t VALUES (2); COMMIT"):
        assert farm.ingest(store.location).tables == 1
        assert farm.load_table("t")["a"].tolist() == [1, 2]


def hold_connection(module, path, statements):
    """Return a process that has run `statements`, and keeps the database open until its `with` block ends."""
    script = f"import {module}; c = {module}.connect({str(path)!r}); [*map(c.execute, {statements.split(';')})]"
    process = subprocess.Popen(
        [sys.executable, "-uc", f"import sys; {script}; print(); sys.stdin.read()"], stdin=-1, stdout=-1
    )
    assert process.stdout.readline()
    return process


@pytest.mark.parametrize(
    ("store", "module", "statement"),
    [("sqlite", "sqlite3", "BEGIN EXCLUSIVE"), ("duckdb", "duckdb", "")],
    indirect=["store"],
)
def test_locked_or_damaged_file_is_skipped_and_removes_nothing(farm, store, module, statement):
    store.execute_sql(*SCHEMA)
    farm.ingest(store.location)
    quads, [path] = get_quads(farm), store.location.iterdir()
    path.touch()
    with hold_connection(module, path, statement):
        [(skipped_path, reason)] = farm.ingest(store.location).skipped_rows
        assert skipped_path == path.name and "lock" in reason
    content = path.read_bytes()
    for damaged_content in (b"", b"x" * 500, content[:100] + bytes(len(content) - 100)):
        path.write_bytes(damaged_content)
        assert farm.ingest(store.location).skipped["path"].tolist() == [path.name]
        with pytest.raises(KGFarmError, match=path.name):
            farm.load_table("a")
    assert get_quads(farm) == quads


@for_stores("duckdb")
def test_duckdb_view_cannot_read_other_files(farm, store, tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n")
    store.execute_sql(*SCHEMA, f"CREATE VIEW outside AS FROM read_csv('{tmp_path}/private.csv')")
    report = farm.ingest(store.location)
    assert (report.tables, report.skipped["path"].tolist()) == (3, ["shop.duckdb/outside"])


@for_stores("sqlite")
def test_sqlalchemy_source_reads_rows_and_keys(store):
    store.execute_sql(*SCHEMA)
    with closing(SqlalchemyServer(f"sqlite:///{store.location}/shop.sqlite")) as server:
        assert server.list_tables() == ["main/a", "main/b", "main/c"]
        assert [key.table for key in server.get_declared_schema("main/c").foreign_keys].count("main/b") == 1
        [profile], fingerprint = server.profile_table("main/b", {}), server.get_fingerprint("main/b")
        [chunk] = server.read_table("main/b", profile.layout, ["weight"])
        assert chunk["weight"].to_pylist() == [0.5, 1.5, 2.5]
        with closing(sqlite3.connect(store.location / "shop.sqlite", autocommit=True)) as connection:
            connection.execute("UPDATE b SET weight = 0")
        assert server.get_fingerprint("main/b") != fingerprint


@for_stores("postgresql")
def test_partitioned_table_and_key_across_schemas(farm, store):
    store.execute_sql(
        "CREATE SCHEMA sales",
        "CREATE TABLE p (x int PRIMARY KEY) PARTITION BY RANGE (x)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)",
        "CREATE TYPE size AS ENUM ('S')",
        "CREATE TABLE sales.c (y int REFERENCES p, fit size, tags text[], cost money)",
        "INSERT INTO p VALUES (1), (11)",
        "INSERT INTO sales.c VALUES (11, 'S', '{a,b}', 12.5)",
    )
    farm.ingest(store.location.replace("postgresql", "postgresql+psycopg"))
    assert farm.get_tables()["table"].tolist() == ["public/p", "sales/c"]
    assert farm.get_keys()["key"].tolist() == ["sales/c(y) -> public/p(x)"]
    store.execute_sql("UPDATE p1 SET x = 2", "ALTER TYPE size RENAME VALUE 'S' TO 'small'")
    assert farm.ingest(*farm.get_sources()["path"]).tables == 2
    assert farm.load_table("c").iloc[0].tolist() == [11, "small", "{a,b}", 12.5]


@for_stores("postgresql")
def test_password_is_stored_and_shown_nowhere(farm, store, tmp_path):
    store.execute_sql(*SCHEMA)
    for url in (
        store.location.replace("@", f":{PASSWORD}@"),
        f"{store.location}?password={PASSWORD}",
        f"host=h password={PASSWORD}",
    ):
        with pytest.raises(KGFarmError, match="PGPASSWORD") as error_info:
            farm.ingest(url)
        assert PASSWORD not in str(error_info.value)
    with pytest.raises(KGFarmError, match="list") as error_info:
        farm.ingest([store.location.replace("@", f":{PASSWORD}@")])
    assert PASSWORD not in str(error_info.value)
    farm.ingest(store.location)
    farm.export_graph(tmp_path / "graph.nq")
    (tmp_path / "objects.pickle").write_bytes(pickle.dumps((farm, Enricher(farm, "a").fit(farm.load_table("c")))))
    assert [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()] == []


@for_stores("postgresql")
def test_wrong_password_raises_and_removes_nothing(farm, store, monkeypatch):
    store.execute_sql(*SCHEMA)
    farm.ingest(store.location)
    quads = get_quads(farm)
    monkeypatch.setenv("PGPASSWORD", "incorrect-4711")
    for call in (lambda: farm.ingest(store.location), lambda: farm.load_table("a")):
        with pytest.raises(KGFarmError, match="password authentication failed") as error_info:
            call()
        assert "4711" not in str(error_info.value).replace(store.location, "")
    assert get_quads(farm) == quads


@for_stores("postgresql")
def test_forbidden_or_locked_table_is_skipped_and_removes_nothing(farm, store):
    role = f"reader_{store.location[-8:]}"
    store.execute_sql(*SCHEMA, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'", f"GRANT SELECT ON a, b, c TO {role}")
    farm.ingest(url := store.location.replace("analyst", role))
    quads = get_quads(farm)
    store.execute_sql(f"REVOKE SELECT ON a FROM {role}")
    with open_cursor(store.location) as cursor:
        cursor.executescript("BEGIN")
        cursor.executescript("LOCK TABLE b")
        report = farm.ingest(url)
    reasons = dict(report.skipped_rows)
    assert "permission denied" in reasons["public/a"] and "lock timeout" in reasons["public/b"]
    assert report.unchanged == 1 and get_quads(farm) == quads


@for_stores("postgresql")
def test_view_cannot_write_to_the_database(farm, store):
    store.execute_sql(*SCHEMA, "CREATE SEQUENCE counter", "CREATE VIEW writer AS SELECT nextval('counter')")
    [(path, reason)] = farm.ingest(store.location).skipped_rows
    assert path == "public/writer" and "read-only" in reason


@for_stores("postgresql")
def test_source_can_move_to_another_url(farm, store):
    store.execute_sql(*SCHEMA)
    farm.ingest(store.location, name="shop")
    farm.move_source("shop", url := store.location.replace("postgresql", "postgres"))
    assert farm.ingest(url).unchanged == 3 and len(farm.load_table("shop:a")) == 3


@pytest.mark.parametrize(("scheme", "cause"), [("postgresql", "refused"), ("unknowndb", "driver is not installed")])
def test_unreachable_server_raises_and_adds_no_source(tmp_path, scheme, cause):
    with pytest.raises(KGFarmError, match=cause):
        KGFarm(tmp_path).ingest(f"{scheme}://analyst@127.0.0.1:{find_free_port()}/shop")
    assert KGFarm(tmp_path).get_sources().empty
