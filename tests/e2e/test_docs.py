import re
import runpy
import shlex
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from kgfarm import KGFarm
from kgfarm.cli import main
from tests.support.files import ROOT
from tests.support.key_datasets import save_tables
from tests.support.processes import BIN_DIRECTORY, run_command

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def find_python_examples(page):
    return re.findall(r"^```python\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def test_demo_improves_the_score_and_suggests_working_commands(demo_run, demo_directory):
    *_, output = demo_run
    score_before, score_after = map(float, re.findall(r"(0\.\d+)  ", output))
    assert score_after > score_before + 0.05
    commands = re.findall(r"^  kgfarm (?!serve)(.*)$", output, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        run_command(demo_directory, BIN_DIRECTORY / "kgfarm", *shlex.split(command))


@pytest.mark.parametrize("page", [page for page in PAGES if find_python_examples(page)])
def test_python_examples_run(demo_directory, page):
    (demo_directory / "example.py").write_text("\n".join(find_python_examples(page)), "utf-8")
    run_command(demo_directory, sys.executable, "-W", "error::FutureWarning:__main__", "example.py")


def test_example_notebook_runs(demo_directory):
    notebook = nbformat.read(ROOT / "examples/returns.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": demo_directory}}).execute()
    plan, score = (cell.outputs[-1].data for cell in notebook.cells[-2:])
    assert "text/html" in plan and float(score["text/plain"]) > 0.7


def test_flights_notebook_runs_on_generated_flights(tmp_path):
    rng, tail_numbers = np.random.default_rng(0), np.array([f"N{100 + index}UA" for index in range(80)])
    plane_indices = rng.integers(0, 80, 4000)
    flights = {
        "tailnum": tail_numbers[plane_indices],
        "time_hour": pd.date_range("2013-01-01", periods=4000, freq="h", tz="UTC"),
        "dep_delay": rng.exponential(1 + plane_indices).round(),
    }
    planes = {"tailnum": tail_numbers, "seats": rng.integers(50, 300, 80)}
    save_tables(tmp_path / "nycflights13", {"flights.parquet": flights, "planes.parquet": planes})
    notebook = nbformat.read(ROOT / "examples/flights.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    display, score, rows = (cell.outputs[-1].data for cell in notebook.cells[-5::2])
    assert "<svg" in display["text/html"] and float(score["text/plain"]) > 0.7 and "flights_" in rows["text/html"]


def test_tutorial_commands_run(demo_directory):
    commands = re.findall(r"^\$ kgfarm (?!serve|demo)(.*)$", PAGES["docs/tutorial.md"], re.MULTILINE)
    assert commands
    for command in commands:
        run_command(demo_directory, BIN_DIRECTORY / "kgfarm", *shlex.split(command))


def test_reference_matches_the_docstrings():
    expected = runpy.run_path(ROOT / "docs/generate_reference.py")["generate_pages"]()
    actual = {path.name: path.read_text("utf-8") for path in ROOT.glob("docs/reference/*")}
    assert actual == expected, "Run `make docs`."


def test_every_command_and_method_appears_in_a_guide():
    text = "\n".join(text for page, text in PAGES.items() if "/reference/" not in page)
    assert [name for name in main.commands if not re.search(rf"kgfarm {name}\b", text)] == []
    assert [name for name in dir(KGFarm) if name[0] != "_" and not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
