"""Imported modules, entry points and remote sources."""

import pytest

from kgfarm import KGFarm
from kglids_ingest.filesystem import parse_path
from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.pipelines import TableIndex, analyze_pipeline
from kglids_ingest.rdf import RESOURCE
from tests.support.files import write_files
from tests.support.pipeline_data import TABLES

READ_PEOPLE = "import pandas as pd\ndf = pd.read_csv('people.csv')\n"
IMPORTED_CODE = """\
import numpy as np
from .settings import COLUMN
def tidy(frame):
    frame[COLUMN] = np.log(frame[COLUMN])
    return frame.dropna()
if __name__ == "__main__":
    COLUMN = "id"
"""
MODULES = {"lib/helpers.py": IMPORTED_CODE, "lib/settings.py": "COLUMN = 'income'\nWORD = 'opensesame'"}


@pytest.mark.parametrize(
    "code",
    [
        "from lib.helpers import tidy\ndf = tidy(df)",
        "from lib.helpers import *\ndf = tidy(df)",
        "from lib import helpers as h\ndf = h.tidy(df)",
        "import lib.helpers\ndf = lib.helpers.tidy(df)",
        "import os, sys; sys.path.append(os.getcwd() + '/lib'); import helpers\ndf = helpers.tidy(df)",
    ],
)
def test_imported_function_is_attributed_to_its_call_site(source, code):
    analysis = source.analyze_file(READ_PEOPLE + code, modules=MODULES)
    assert analysis.operations == {"log": "income", "drop": "age city"}
    assert analysis.run_named_query("operations", "line") == {("4",)}
    assert {"helpers.py", "settings.py"} <= analysis.result.dependencies


def test_missing_module_is_a_dependency_and_library_is_not(source):
    analysis = source.analyze_file(
        READ_PEOPLE + "import json, absent\nx = df.dropna()", modules={"pandas.py": "read_csv = 1"}
    )
    assert (analysis.operations, analysis.result.dependencies) == ({"drop": "age city"}, {"/people.csv", "absent.py"})


def test_circular_and_unparsable_imports_do_not_abort_analysis(source):
    modules = {"a.py": "import b\nN = 'income'", "b.py": "import a", "deep.py": "(" * 999 + ")" * 999}
    analysis = source.analyze_file(READ_PEOPLE + "import a, deep\nx = np.log(df[a.N])", modules=modules)
    assert (analysis.operations, analysis.notes) == (
        {"log": "income"},
        ("the imported module deep.py cannot be analyzed",),
    )


def test_strings_of_imported_module_are_masked(source):
    analysis = source.analyze_file(
        "import db\nfrom lib import settings\ndb.open(password=settings.WORD)", modules=MODULES
    )
    assert "opensesame" not in analysis.text
    assert '"***"' in analysis.text


@pytest.mark.parametrize(
    "code",
    [
        "def load(path='people.csv'):\n    return pd.read_csv(path).dropna()",
        "class Check(unittest.TestCase):\n"
        "    def test(self):\n        self.clean = self.tidy(self.df)\n"
        "    def setUp(self):\n        self.df = pd.read_csv('people.csv')\n"
        "    @staticmethod\n    def tidy(df):\n        return df.dropna()",
    ],
)
def test_entry_points_are_called_if_top_level_reads_no_table(source, code):
    assert source.analyze_file(code).operations == {"drop": "age city"}
    assert source.analyze_file(READ_PEOPLE + code).operations == {}


def test_legacy_encoding_preserves_column_names(source):
    code = "# Die Größe wird für das Modell geändert\nx = np.log(pd.read_csv('coded.csv')['größe'])"
    assert source.analyze_file(code.encode("cp1252")).operations == {"log": "größe"}


def test_url_source_yields_same_triples_as_directory(source, tmp_path):
    code = (
        "from lib.settings import COLUMN\n"
        "a = np.log(pd.read_csv('people.csv')[COLUMN]), np.sqrt(pd.read_csv('untidy.csv')[' size '])\n"
        "for name in ('untidy.csv', 'marked.csv', 'coded.csv'):\n"
        "    b = pd.get_dummies(pd.read_csv(name))\n"
    )
    local = source.analyze_file(code, modules=MODULES)
    assert local.operations == {"log": "income", "sqrt": "size", "onehot_encoder": "kind member price size"}
    url = parse_path(f"memory://{tmp_path.name}")
    for path, text in (MODULES | {"pipeline.py": code}).items():
        (url / path).write_text(text)
    remote = analyze_pipeline(
        url, "pipeline.py", RESOURCE / "p", TableIndex(source.tables, MODULES), BUILTIN_OPERATIONS
    )
    assert remote.triples.lines == local.result.triples.lines


def test_pipeline_belongs_to_dataset_of_first_table_read(tmp_path):
    files = {path: TABLES[path] for path in ("far/a/train.csv", "far/b/train.csv")}
    files |= {"p.py": "pd.read_csv('far/b/train.csv')\npd.read_csv('far/a/train.csv')", "q.py": "x = 1"}
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(write_files(tmp_path / "source", files))
    assert farm.get_pipelines()["dataset"].fillna("none").tolist() == ["far/b", "none"]
