import csv
import io
import json
import re
import shlex
import subprocess
import sys
from functools import partial
from itertools import islice

import click
import pandas as pd
import pytest
from click.testing import CliRunner

from kgfarm import KGFarm
from kgfarm.cli import main
from kgfarm.cli.formatting import format_table
from kgfarm.demo.data import write_demo_data
from kgfarm.demo.walkthrough import run_walkthrough
from tests.support.files import write_files
from tests.support.optional_dependencies import HIDE_TORCH

UNSAFE_COLUMN_NAMES = ["=1+1", "\x1b[2Jwipe", "plain"]


def invoke_cli(workspace, *arguments, **options):
    return CliRunner().invoke(main, ["--workspace", str(workspace), *map(str, arguments)], **options)


@pytest.fixture(scope="module")
def run_cli(tmp_path_factory):
    """Run a command on a workspace with one table, whose column names need escaping."""
    directory = tmp_path_factory.mktemp("cli")
    write_files(directory / "data", {"t.csv": ",".join(UNSAFE_COLUMN_NAMES) + "\n1,2,3\n4,5,6\n", "bad.parquet": "x"})
    output = invoke_cli(directory / "workspace", "ingest", directory / "data").stdout
    assert "Ingested 1 table " in output and "bad.parquet" in output
    return partial(invoke_cli, directory / "workspace")


@pytest.fixture
def run_on_demo(demo_farm, tmp_path, monkeypatch):
    """Run a command line on the demo workspace, in a working directory that contains 30 orders as input.csv."""
    monkeypatch.chdir(tmp_path)
    demo_farm.load_table("orders").head(30).assign(sent_at="2025-01-01").to_csv("input.csv", index=False)
    return lambda command_line: invoke_cli(demo_farm.workspace.directory, *shlex.split(command_line))


def test_formulas_and_control_characters_are_escaped_except_in_json(run_cli):
    assert [row["column"] for row in json.loads(run_cli("columns", "--format", "json").stdout)] == UNSAFE_COLUMN_NAMES
    assert next(csv.DictReader(io.StringIO(run_cli("columns", "--format", "csv").stdout)))["column"] == "'=1+1"
    assert r"\x1b[2Jwipe" in run_cli("columns").stdout


def test_table_is_wrapped_then_printed_vertically_as_width_decreases():
    frame = pd.DataFrame({"name": ["a"], "via": [None], "rows": [7], "features": [["width", "depth"] * 3]})
    assert format_table(frame, 60).splitlines() == [
        "name  via  rows  features",
        "a             7  width, depth, width, depth, width, depth",
    ]
    assert format_table(frame, 40).splitlines() == [
        "name  rows  features",
        "a        7  width, depth, width, depth,",
        "            width, depth",
    ]
    assert format_table(frame, 35).splitlines() == [
        "name      a",
        "rows      7",
        "features  width, depth, width,",
        "          depth, width, depth",
    ]


def test_query_accepts_text_file_stdin_and_name(run_cli, tmp_path):
    sparql = "SELECT (COUNT(*) AS ?n) { ?c a kglids:Column }"
    write_files(tmp_path, {"count.rq": sparql})
    assert run_cli("query", tmp_path / "count.rq", "--format", "csv").stdout == "n\n3\n"
    assert run_cli("query", sparql, "--format", "csv").stdout == "n\n3\n"
    assert run_cli("query", "-", "--format", "csv", input=sparql).stdout == "n\n3\n"
    assert len(json.loads(run_cli("query", "columns", "table=t.csv", "--format", "json").stdout)) == 3


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["columns", "tt.csv"], "Did you mean 't.csv'"),
        (["columns", "tt"], "Did you mean 't'"),
        (["query", "SELECT * { ?s"], "SPARQL query"),
        (["query", "INSERT DATA { <a:a> <a:b> <a:c> }"], "updates"),
        (["query", "none.rq"], "none.rq cannot be read"),
        (["ingest", "nowhere"], "nowhere"),
        (["correct", "undo", "1"], "no correction '1'"),
        (["export", "graph.txt"], ".nq"),
        (["forget", "dat"], "Did you mean 'data'"),
    ],
)
def test_error_is_printed_to_stderr_with_exit_code_1(run_cli, arguments, expected_message):
    result = run_cli(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("command_line", "expected_pattern"),
    {
        "tables -w elsewhere": "Put -w before the command",
        "operations customers.csv": r"Pass it as --table\.",
        "enrich input.csv --with surveys": "--left-time",
        "enrich input.csv --as-of left_time": "--as-of .*'left_time'",
        "enrich input.csv --with products --target retuned": "Did you mean 'returned'",
        "enrich input.csv --with 99": "There is no option 99",
        "enrich input.csv --with {table:products}": "--with must be a valid mapping",
        "enrich input.csv -o out.xlsx": "must end in .csv or .parquet",
        "enrich input.csv --with products -o ./input.csv": "would be lost",
        "prepare input.csv -o a.csv --code a.csv": "specified for two outputs",
        "prepare inptu.csv": r"There is no file 'inptu.csv'. Did you mean 'input.csv'\?",
        "prepare ordrs": "is not a file, so it was looked up in the graph. There is no table 'ordrs'",
        "prepare input.csv --also products b.csv": "The plan cannot be applied to products",
        "demo input.csv/data": "cannot be written",
    }.items(),
)
def test_invalid_arguments_are_reported_and_write_no_files(run_on_demo, tmp_path, command_line, expected_pattern):
    result = run_on_demo(command_line)
    assert result.exit_code and re.search(expected_pattern, result.stderr), result.stderr
    assert (result.stdout, [path.name for path in tmp_path.iterdir()]) == ("", ["input.csv"])


def test_output_cannot_overwrite_an_ingested_table(tmp_path):
    files = {"a.csv": "user_id,x\n1,2\n2,5\n", "users.csv": "user_id,age\n1,30\n2,40\n"}
    data_directory, other_directory = (write_files(tmp_path / name, files) for name in ("data", "other"))
    run_cli = partial(invoke_cli, tmp_path / "workspace")
    assert f"Nothing has been ingested into {tmp_path / 'workspace'}" in run_cli("tables").stderr
    run_cli("ingest", data_directory, other_directory)
    assert run_cli("leaks").stderr == ""
    assert "would be lost" in run_cli("prepare", "data:a", "-o", data_directory / "a.csv").stderr
    result = run_cli("enrich", "data:a", "--with", "data:users", "-o", data_directory / "users.csv")
    assert "would be lost" in result.stderr
    assert {path.name: path.read_text() for path in data_directory.iterdir()} == files


def test_enrich_accepts_a_mapping_and_reports_the_join_key(run_on_demo):
    result = run_on_demo("""enrich input.csv --with "{'table': 'products', 'features': ['price']}" -o -""")
    assert list(pd.read_csv(io.StringIO(result.stdout)))[-2:] == ["sent_at", "price"]
    assert result.stderr.splitlines()[1].split()[:3] == ["shop/products.csv", "product_id", "lookup"]


def test_prepare_writes_groups_and_target_as_last_columns(run_on_demo):
    run_on_demo("prepare input.csv --target returned --groups customer_id -o READY.CSV")
    assert list(pd.read_csv("READY.CSV"))[-2:] == ["customer_id", "returned"]


@pytest.mark.parametrize(
    "command_line",
    [
        "train",
        "train --measure",
        "train-starter --into new",
        "train-encoder columns --out a",
        "train-encoder tables --out a",
    ],
)
def test_training_without_torch_fails_early_with_one_message(tmp_path, command_line):
    code = f"{HIDE_TORCH}import kgfarm.__main__"
    command = [sys.executable, "-c", code, *command_line.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert re.fullmatch(r"Error: .* requires torch, .*`train` extra.*\n", result.stderr)


def test_help_lists_every_command_without_truncation(run_cli):
    text = run_cli("--help").stdout
    assert [name for name in main.commands if f"\n  {name} " not in text] == []
    assert "..." not in text.split("Getting started:")[1]


def test_every_command_argument_and_option_has_help():
    commands = [main]
    for command in commands:
        assert command.help, command.name
        assert [parameter.name for parameter in command.params if not parameter.help] == [], command.name
        if isinstance(command, click.Group):
            commands.extend(command.commands.values())


def test_help_imports_no_heavy_library():
    code = "import sys, kgfarm.cli; kgfarm.cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    assert not {"numpy", "pandas", "pyarrow", "sklearn", "torch", "starlette", "libcst"} & set(modules)


def test_demo_rejects_a_directory_with_other_files(run_cli, tmp_path):
    write_files(tmp_path, {"shop/orders.csv": "user data"})
    assert "the demo did not write" in run_cli("demo", tmp_path).stderr
    assert (tmp_path / "shop/orders.csv").read_text() == "user data"


def test_demo_overwrites_the_directory_of_release_0_1(tmp_path):
    readme = "# Made-up data\n\n`kgfarm demo` generated these tables and notebooks. They describe nothing real.\n"
    write_demo_data(write_files(tmp_path, {"README.md": readme, "shop/orders.csv": "outdated"}))
    assert len(pd.read_csv(tmp_path / "shop/orders.csv")) == 3000


def test_demo_ignores_tables_of_other_sources(tmp_path):
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(write_files(tmp_path / "other", {"orders.csv": "order_id,size,returned\n1,3,0\n2,4,1\n3,3,1\n"}))
    *_, (_, features) = islice(run_walkthrough(farm, tmp_path / "demo"), 3)
    assert [name.partition("/")[0] for name in features["table"]] == ["shop"] * 4
