"""The front end and handler registries, the table index, and the package's import boundaries."""

import pickle
import subprocess
import sys

import pytest

from kglids_ingest.errors import KGFarmError
from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.pipelines import IndexedTable, TableIndex, analyze_pipeline, is_pipeline_file
from kglids_ingest.pipelines.analyzer import FRONTENDS
from kglids_ingest.pipelines.library import FUNCTIONS, METHODS
from kglids_ingest.pipelines.lineage import CodeCell, PipelineLineage, Statement
from kglids_ingest.pipelines.python import handlers  # noqa: F401
from kglids_ingest.pipelines.python.handler_registry import HANDLERS
from kglids_ingest.pipelines.redaction.masking import SecretMasker
from kglids_ingest.rdf import RESOURCE
from kglids_ingest.tables import ColumnProfile, LogicalType


class TableNameFrontend:
    """Analyzes a file whose only content is the path of a table."""

    def read_cells(self, root, path):
        return [CodeCell(1, (root / path).read_text())]

    def extract_lineage(self, cells, resolver, operations):
        tables = {table.iri: table for table in resolver.find_tables(cells[0].code, renames_columns=False)}
        statement = Statement(1, 1, cells[0].code, tables=set(tables))
        return PipelineLineage([statement], SecretMasker(set()), [], tables=tables)


def list_loaded_modules(code, stdin=b""):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, input=stdin, capture_output=True, check=True).stdout.decode().split())


def test_frontend_is_selected_by_file_suffix(source, monkeypatch):
    assert not is_pipeline_file("query.REF")
    with pytest.raises(KGFarmError, match="path must end in .ipynb or .py, got 'query.REF'"):
        source.analyze_file("people.csv", "query.REF")
    monkeypatch.setitem(FRONTENDS, ".ref", TableNameFrontend())
    analysis = source.analyze_file("people.csv", "query.REF")
    assert analysis.statements == {(1, 1): "people.csv"}
    assert [table.path for table in analysis.result.tables] == ["people.csv"]


def test_library_toml_names_exactly_the_registered_handlers():
    assert {*METHODS.values(), *FUNCTIONS.values()} == set(HANDLERS)


def test_pickled_index_yields_same_triples(source):
    code = "x = np.log(pd.read_csv('people.csv').dropna().income)"
    expected = source.analyze_file(code).result.triples.lines
    index = pickle.loads(pickle.dumps(TableIndex(source.tables)))
    actual = analyze_pipeline(source.root, "pipeline.py", RESOURCE / "p", index, BUILTIN_OPERATIONS).triples.lines
    assert actual == expected


def test_pickled_table_is_compact_and_restores_its_columns():
    columns = tuple(ColumnProfile(f"c{index}", LogicalType.INT, 1000, 0, index) for index in range(1000))
    payload = pickle.dumps(IndexedTable(RESOURCE / "t", "t.csv", None, "", columns, 1000))
    assert len(payload) < 30 * len(columns)
    assert pickle.loads(payload).columns == columns


def test_notebook_analysis_in_worker_does_not_load_numpy(source):
    source.analyze_cell("x = np.log(df.income)")
    arguments = source.root, "pipeline.ipynb", RESOURCE / "p", TableIndex(source.tables), {}
    code = "import pickle, sys; function, arguments = pickle.load(sys.stdin.buffer); assert function(*arguments).tables"
    assert "numpy" not in list_loaded_modules(code, pickle.dumps((analyze_pipeline, arguments)))


def test_builtins_module_does_not_import_handlers():
    assert "kglids_ingest.pipelines.python.handlers" not in list_loaded_modules(
        "import kglids_ingest.pipelines.python.builtins"
    )


def test_package_import_loads_neither_libcst_nor_numpy():
    assert not {"libcst", "numpy"} & list_loaded_modules("import kglids_ingest.pipelines")
