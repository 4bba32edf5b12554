"""Magics, legacy syntax, invalid files and code that is expensive to interpret."""

import json
import random

import pytest

from kglids_ingest.errors import KGFarmError
from tests.support.operation_cases import OPERATION_CASES
from tests.support.pipeline_data import IMPORTS, make_notebook


def test_magics_are_skipped_line_by_line(source):
    cell = "%%time\n!pip install 'x\nfiles = !ls\nx = (7\n% 3)\ndf.head?\nif x:\n    %cd ..\n%time y = f(x)"
    analysis = source.analyze_file(make_notebook("# Title", cell, "%%sql\nSELECT 1", "  z = 1"), "n.ipynb")
    assert analysis.statements == {
        (2, 4): "x = (7\n% 3)",
        (2, 7): "if x:",
        (2, 9): "y = f(x)",
        (4, 1): "z = 1",
    }
    assert analysis.notes == ("cell 3 was skipped: %%sql is not Python",)


def test_bare_pip_install_is_treated_as_magic(source):
    analysis = source.analyze_file("pip install -q 'x<1'\ny = 1")
    assert (analysis.statements, analysis.notes) == ({(1, 2): "y = 1"}, ())


def test_mixed_tabs_and_spaces_are_accepted(source):
    analysis = source.analyze_cell("for c in ['age']:\n  if c:\n\t  x = 1\n\t  y = np.log(df[c])")
    assert (analysis.operations, analysis.notes) == ({"log": "age"}, ())


def test_metadata_surrogates_and_passwords_are_replaced(source):
    metadata = json.dumps({"title": "Cut \ud83d", "url": "https://ann:hunter2@host/x"})
    analysis = source.analyze_file("x = 1", "titled/p.py", modules={"titled/pipeline_info.json": metadata})
    rows = analysis.run_query("SELECT ?t ?u { ?p dcterms:title ?t ; pipeline:hasSourceURL ?u }")
    assert rows == {("Cut ?", "https://ann:***@host/x")}


def test_python_2_syntax_is_repaired(source):
    code = 'print "a", 1  # b\ntry:\n    x = 1\nexcept KeyError, e:\n    print\nif x: print "%s" % (x,\n  )\ny = 2'
    analysis = source.analyze_file(code)
    assert (sorted(line for _, line in analysis.statements), analysis.notes) == ([1, 2, 3, 5, 6, 8], ())


@pytest.mark.parametrize(
    "invalid_line",
    [
        "x = foo(1,",
        "x = 'open",
        "x = = 2",
        "some words here",
        "    x = 1",
        "for a in b",
        "else:",
        "try:",
        "x)",
    ],
)
def test_syntax_error_skips_only_its_line(source, invalid_line):
    analysis = source.analyze_cell(f"a = np.log(df.age)\n{invalid_line}\nb = np.sqrt(df.income)")
    assert analysis.run_named_query("operations", "line", "operation") == {("1", "log"), ("3", "sqrt")}


def test_variable_assigned_by_invalid_line_becomes_unknown(source):
    analysis = source.analyze_cell("df = pd.read_csv('other.csv',, )\nx = np.log(df.age)")
    assert (analysis.operations, analysis.notes) == (
        {},
        ("cell 2, line 1 was skipped: it is not valid Python",),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings_preserve_line_numbers(source, encoding, line_ending):
    code = (IMPORTS + "# größe\nx = 'é'; y = np.log(df.age)\n").replace("\n", line_ending)
    assert source.analyze_file(code.encode(encoding)).run_named_query("operations", "line", "column") == {("12", "age")}


def test_nbformat_3_is_read_without_outputs(source):
    cell = {"cell_type": "code", "input": ["x = 1"], "outputs": [{"text": "Ann's salary"}]}
    analysis = source.analyze_file(json.dumps({"worksheets": [{"cells": [cell]}]}), "old.ipynb")
    assert analysis.statements == {(1, 1): "x = 1"} and "salary" not in analysis.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ipynb", "", "is empty"),
        ("a.ipynb", '{"cells": [', "invalid JSON"),
        ("a.ipynb", "[1]", "not a notebook"),
        ("a.ipynb", '{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "written in R"),
        ("a.py", "x = " + "f(" * 3000 + ")" * 3000, "too deeply"),
        ("a.py", "x = a" + ".b()" * 12_000, "too deeply"),
        ("a.py", "x = 1" + " + 1" * 1500, "too deeply"),
        ("a.py", "x = a" + " or a" * 12_000, "too deeply"),
        ("a.py", "if a: pass\n" + "elif a: pass\n" * 1500, "too deeply"),
        ("a.py", "x = 1\n" * 400_000, "characters of code"),
    ],
    ids=range(10),
)
def test_unusable_file_raises_with_name_and_cause(source, name, content, cause):
    with pytest.raises(KGFarmError, match=f"{name} .*{cause}"):
        source.analyze_file(content, name)


@pytest.mark.parametrize(
    "code",
    [
        "x = 9 ** 9 ** 9\ny = 'a' * 10 ** 10\nz = list(range(10 ** 12))\nw = '%9999999999d' % 1",
        "x = ['ab']\n" + "x = x + x\n" * 60,
        "x = 'ab'\n" + "x = x.replace('a', x) + x\n" * 60,
        "x = [1]\n" + "x = [x, x, x, x]\n" * 60 + "y = x == x\nz = f(a=x)\nw = x in [x[0]]",
        "x = df\n" + "x = pd.concat([x, x], axis=1)\n" * 60,
        "x = list(range(150))\ny = [a for a in x for b in x for c in x for d in x]",
        "while True:\n    pass\ndef f():\n    return f() + f()\nf()",
        "x = []\nx.append(x)\ny = sorted(x)\nz = str(x)",
        "x = df.filter(regex='(a+)+$')",
    ],
    ids=range(9),
)
def test_expensive_code_terminates_and_later_statements_are_analyzed(source, code):
    assert source.analyze_cell(f"{code}\nkept = np.log(df.age)").operations == {"log": "age"}


def test_code_is_never_executed(source, tmp_path):
    target = tmp_path / "ran"
    source.analyze_cell(f"open({str(target)!r}, 'w')\nexec(\"open({str(target)!r}, 'w')\")\ndf.to_csv({str(target)!r})")
    assert not target.exists()


def test_mutated_code_does_not_crash_analyzer(source):
    rng, snippets = random.Random(0), list(OPERATION_CASES)
    for _ in range(150):
        words = "\n".join(rng.sample(snippets, 3)).split(" ")
        for _ in range(3):
            words[rng.randrange(len(words))] = rng.choice(words)
        assert source.analyze_cell(" ".join(words)).statements
