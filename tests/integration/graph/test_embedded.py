import json
import pickle
import subprocess
import sys
from datetime import datetime

import pytest

from kgfarm import KGFarm, KGFarmError
from kgfarm.workspace import WORKSPACE_MARKER_FILE, Workspace
from kglids_ingest.rdf import RESOURCE, TripleBuffer

INCREMENT_SCRIPT = """
import sys
from kgfarm.workspace import Workspace
from kglids_ingest.rdf import RESOURCE, TripleBuffer

workspace = Workspace(sys.argv[1])
for _ in range(10):
    with workspace.write() as graph:
        count = len(graph.select_values("SELECT * { ?s rdf:value ?n }")[1]) // 2
        for graph_name in "ab":
            triples = TripleBuffer()
            triples.add(RESOURCE / graph_name, "", {"rdf:value": list(range(count + 1))})
            graph.replace_graph(RESOURCE / graph_name, triples)
            graph.flush()
"""


def write_value(workspace, value):
    triples = TripleBuffer()
    triples.add(RESOURCE, "", {"rdf:value": value})
    with workspace.write() as graph:
        graph.replace_graph(RESOURCE, triples)


def read_values(graph):
    return [row[0] for row in graph.select_values("SELECT ?n { ?s rdf:value ?n }")[1]]


def list_revisions(workspace):
    return [path for path in (workspace.directory / "graph").iterdir() if path.is_dir()]


def describe_value(value):
    return repr(value), type(value).__name__


def test_nothing_is_created_before_the_first_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farm = KGFarm()
    assert farm.get_tables().empty and farm.search("x").empty and farm.get_columns().empty
    with pytest.raises(KGFarmError, match="nowhere"):
        farm.ingest("nowhere")
    assert not list(tmp_path.iterdir())


def test_environment_variable_sets_the_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("KGFARM_WORKSPACE", str(tmp_path / "w"))
    assert pickle.loads(pickle.dumps(KGFarm())).workspace.directory == tmp_path / "w"


def test_concurrent_writes_are_serialized_and_atomic(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", INCREMENT_SCRIPT, tmp_path]) for _ in range(2)]
    workspace, observed_counts = Workspace(tmp_path), []
    while any(writer.poll() is None for writer in writers):
        observed_counts.append(len(read_values(workspace.read())))
    assert [writer.returncode for writer in writers] == [0, 0]
    assert observed_counts == sorted(observed_counts) and all(count % 2 == 0 for count in observed_counts)
    assert len(read_values(workspace.read())) == 40


def test_failed_write_is_rolled_back(tmp_path):
    workspace = Workspace(tmp_path)
    write_value(workspace, 1)
    with pytest.raises(KeyboardInterrupt), workspace.write() as graph:
        graph.drop_graph(RESOURCE)
        assert read_values(graph) == []
        raise KeyboardInterrupt
    assert read_values(workspace.read()) == [1]
    assert len(list_revisions(workspace)) == 1


def test_old_revision_is_deleted_when_no_reader_locks_it(tmp_path):
    workspace = Workspace(tmp_path)
    write_value(workspace, 1)
    open_revision = Workspace(tmp_path).read()
    write_value(workspace, 2)
    write_value(workspace, 3)
    assert (read_values(open_revision), len(list_revisions(workspace))) == ([1], 2)
    del open_revision
    write_value(workspace, 4)
    assert len(list_revisions(workspace)) == 1


def test_identical_write_creates_no_revision(tmp_path):
    workspace = Workspace(tmp_path)
    write_value(workspace, 1)
    initial_revisions = list_revisions(workspace)
    write_value(workspace, 1)
    assert list_revisions(workspace) == initial_revisions
    with workspace.write() as graph:
        graph.drop_graph(RESOURCE)
    write_value(workspace, 1)
    assert read_values(workspace.read()) == [1]


def test_slow_query_result_is_cached_on_disk_per_revision(tmp_path, monkeypatch):
    monkeypatch.setattr("kgfarm.graph.embedded._SLOW_QUERY_SECONDS", 0)
    literals = [1, 2.5, float("inf"), True, "", 'tab\t"quote"\n\\é', RESOURCE / "a b", datetime(2024, 1, 2, 3)]
    for expected in (literals, literals[1:]):
        write_value(Workspace(tmp_path), expected)
        for _ in range(2):
            actual = [row[2] for row in Workspace(tmp_path).read().select_rows("triples", graph=RESOURCE)]
            assert sorted(map(describe_value, actual)) == sorted(map(describe_value, expected))
        assert list((tmp_path / "graph").glob("*/answers/*"))


def test_many_small_writes_are_compacted(tmp_path):
    workspace = Workspace(tmp_path)
    for value in range(25):
        write_value(workspace, value)
    assert read_values(workspace.read()) == [24]
    assert len(list(list_revisions(workspace)[0].iterdir())) < 120


def test_newer_workspace_format_is_rejected(tmp_path):
    (tmp_path / WORKSPACE_MARKER_FILE).write_text(json.dumps({"format": 99}))
    with pytest.raises(KGFarmError, match="format 99"):
        KGFarm(tmp_path)


def test_existing_directory_that_is_not_a_workspace_is_rejected(tmp_path):
    (tmp_path / "graph" / "user_files").mkdir(parents=True)
    with pytest.raises(KGFarmError, match="workspace.*graph/"):
        write_value(Workspace(tmp_path), 1)
    assert (tmp_path / "graph" / "user_files").exists()


def test_corrupt_store_raises(tmp_path):
    write_value(Workspace(tmp_path), 1)
    (list_revisions(Workspace(tmp_path))[0] / "CURRENT").unlink()
    with pytest.raises(KGFarmError, match="cannot be opened"):
        KGFarm(tmp_path).get_tables()
