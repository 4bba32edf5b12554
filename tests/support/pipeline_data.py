"""Sample tables, and helpers that analyze code which reads them and query the resulting graph."""

import json
from textwrap import dedent

import pyoxigraph

from kgfarm.graph.named_queries import load_named_query
from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.pipelines import IndexedTable, TableIndex, analyze_pipeline, build_library_triples
from kglids_ingest.rdf import PREFIXES, RESOURCE, TripleBuffer
from kglids_ingest.tables import profile_file
from tests.support.files import write_files

PREFIX_DECLARATIONS = "".join(f"PREFIX {prefix}: <{iri}>\n" for prefix, iri in PREFIXES.items())
IMPORTS = """\
import numpy as np, pandas as pd
from scipy import stats
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import *
df = pd.read_csv("people.csv")
"""


def _make_csv(header, format_row, row_count=30):
    return "\n".join([*([header] if header else []), *map(format_row, range(row_count))]) + "\n"


def _format_person(index):
    age, city = "" if index % 10 == 3 else 20 + index, "" if index == 7 else ["Oslo", "Rome", "Lima"][index % 3]
    return f"{index},{age},{1000.5 + 37 * index},{city},{['male', 'female'][index % 2]},{index % 2}"


TABLES = {
    # age and city have missing values.
    "people.csv": _make_csv("id,age,income,city,sex,label", _format_person),
    "test.csv": _make_csv("id,age,income,city,sex", lambda index: _format_person(index)[:-2]),
    "visits.csv": _make_csv("id,visits,income", lambda index: f"{index},{index % 7},{index}.5"),
    "marked.csv": _make_csv("n,size,kind", lambda index: f"{index},{'?' if index == 4 else index},{'?ab'[index % 3]}"),
    "bare.csv": _make_csv("", lambda index: f"{index}.5,{index % 4},{index % 2}"),
    "untidy.csv": _make_csv(
        ", size ,member,flag,price,",
        lambda index: f"{index},{index}.5,{['yes', 'no'][index % 2]},{index % 3 == 0},${index}.50,",
    ),
    "coded.csv": _make_csv("zip,größe", lambda index: f"{index:05},{index}.5"),
    "far/a/train.csv": _make_csv("height,weight,kind", lambda index: f"{index},{index}.5,{index % 2}"),
    "far/b/train.csv": _make_csv("colour,shade,kind", lambda index: f"{index},{index}.5,{index % 2}"),
}


def make_notebook(*texts):
    """Return a notebook with a cell for each of `texts`. A text that starts with "# " is a Markdown cell."""
    cells = [
        {"cell_type": "markdown" if text.startswith("# ") else "code", "source": text.splitlines(True)}
        for text in texts
    ]
    return json.dumps({"cells": cells})


class SampleSource:
    """A directory that contains `TABLES`, in which pipelines are written and analyzed."""

    def __init__(self, root):
        self.root = write_files(root, TABLES)
        self.column_triples = TripleBuffer()
        self.tables = []
        for path in TABLES:
            (profile,) = profile_file(root / path)
            iri = RESOURCE.join_path(path)
            self.tables.append(IndexedTable(iri, path, None, profile.layout, profile.columns, profile.row_count))
            for column in profile.columns:
                self.column_triples.add(iri / column.name, "", {"kglids:isPartOf": iri, "schema:name": column.name})

    def analyze_file(self, content, name="pipeline.py", operations=BUILTIN_OPERATIONS, modules=()):
        write_files(self.root, {name: content, **dict(modules)})
        result = analyze_pipeline(self.root, name, RESOURCE / "p", TableIndex(self.tables, modules), operations)
        return AnalysisGraph(result, self.column_triples, operations)

    def analyze_cell(self, code, **options):
        """Analyze `code` as the second cell of a notebook whose first cell is `IMPORTS`."""
        return self.analyze_file(make_notebook(IMPORTS, dedent(code).strip("\n")), "pipeline.ipynb", **options)


class AnalysisGraph:
    """The triples of a `PipelineAnalysis`, loaded into a store with the columns and libraries that they refer to."""

    def __init__(self, result, column_triples, operations):
        self.result = result
        self.notes = result.notes
        self.text = "\n".join(result.triples.lines)
        library_triples = build_library_triples(result.calls, operations.values())
        turtle = "\n".join([self.text, *column_triples.lines, *library_triples.lines])
        self.store = pyoxigraph.Store()
        self.store.load(PREFIX_DECLARATIONS + turtle, pyoxigraph.RdfFormat.TURTLE)

    def run_query(self, query):
        return {tuple(term and term.value for term in row) for row in self.store.query(PREFIX_DECLARATIONS + query)}

    def run_named_query(self, name, *variables):
        rows = self.store.query(load_named_query(name).render())
        return {tuple(row[variable].value for variable in variables) for row in rows}

    def _group_columns(self, query_name, variable):
        pairs = self.run_named_query(query_name, variable, "column")
        return {group: " ".join(sorted(column for key, column in pairs if key == group)) for group, _ in pairs}

    @property
    def operations(self):
        return self._group_columns("operations", "operation")

    @property
    def roles(self):
        return self._group_columns("feature_usage", "role")

    @property
    def leaks(self):
        return {(int(line), kind) for line, kind in self.run_named_query("leaks", "line", "kind")}

    @property
    def statements(self):
        rows = self.run_query("SELECT ?c ?l ?t { ?s farm:inCell ?c ; farm:atLine ?l ; pipeline:hasText ?t }")
        return {(int(cell), int(line)): text for cell, line, text in rows}
