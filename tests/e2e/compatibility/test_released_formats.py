"""What users stored with a release opens whole, and the programs in that release's docs still run."""

import json
import re
import runpy
import shlex
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pyoxigraph as ox
import pytest

from kgfarm import KGFarm
from tests.e2e.compatibility.write_fixtures import SOURCE_NAMES, collect_results, make_site_table
from tests.support.processes import BIN_DIRECTORY, run_command

ARCHIVE = Path(__file__).with_name("0.1.0.tar.xz")
# Sentences for people, which a release may reword.
PROSE_COLUMNS = ["evidence", "reason"]
# What people or costly runs added to the graph. No ingest can compute it again.
IRREPLACEABLE_RESULTS = ["get_corrections", "get_models", "get_operator_runs", "studies"]

with tarfile.open(ARCHIVE) as archive:
    RELEASED_PAGES = {
        Path(name).name: archive.extractfile(name).read().decode()
        for name in archive.getnames()
        if name.endswith(".md")
    }
RELEASED_EXAMPLES = {
    page: "\n".join(blocks)
    for page, text in RELEASED_PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}


@pytest.fixture
def release(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def open_stored_farm(release, stored_name):
    if stored_name == "workspace":
        farm = KGFarm(release / "workspace")
    else:
        farm = KGFarm(release / "imported")
        farm.import_graph(release / stored_name)
    for name in SOURCE_NAMES:
        farm.move_source(name, release / name)
    return farm


def assert_results_match(farm, release, names=None):
    actual_results, expected_results = collect_results(farm), json.loads((release / "results.json").read_text())
    for name in names or expected_results:
        expected = pd.DataFrame(expected_results[name]).drop(columns=PROSE_COLUMNS, errors="ignore")
        actual = pd.DataFrame(actual_results[name])[expected.columns]
        assert len(expected)
        pd.testing.assert_frame_equal(sort_rows(actual), sort_rows(expected), rtol=1e-4, obj=name)


def sort_rows(frame):
    return frame.sort_values(
        list(frame.select_dtypes(exclude="number")), key=lambda column: column.map(str), ignore_index=True
    )


@pytest.mark.parametrize("stored_name", ["workspace", "export.nq", "export.trig"])
def test_stored_graph_gives_the_released_results(release, stored_name):
    farm = open_stored_farm(release, stored_name)
    assert_results_match(farm, release)
    site_table = make_site_table(50)
    evidence = " ".join(farm.recommend_data_transformations(site_table.drop(columns="outcome"))["evidence"])
    assert "declared@1" in evidence


def test_stored_workspace_exports_every_released_triple(release):
    KGFarm(release / "workspace").export_graph(release / "again.nq")
    assert set(ox.parse(path=release / "again.nq")) >= set(ox.parse(path=release / "export.nq"))


@pytest.mark.parametrize("stored_name", ["workspace", "export.nq"])
def test_next_ingest_keeps_corrections_models_and_runs(release, stored_name):
    farm = open_stored_farm(release, stored_name)
    with (release / "shop/stores.csv").open("a") as file:
        file.write("6,250\n")
    report = farm.ingest(*(release / name for name in SOURCE_NAMES), workers=1, progress=False)
    assert report.skipped.empty and len(farm.load_table("stores")) == 6
    assert_results_match(farm, release, IRREPLACEABLE_RESULTS)
    assert farm.get_keys().set_index("fk_column")["status"].to_dict() == {
        "branch": "declared",
        "customer_id": "confirmed",
    }
    assert "shopper" in set(farm.get_entities()["entity"])


def test_generated_plan_still_runs(release):
    site_table = make_site_table(50)
    plan = runpy.run_path(release / "plan.py")["plan"]
    prepared = plan.fit_transform(site_table.drop(columns="outcome"), site_table["outcome"])
    assert len(prepared) == len(site_table) and prepared.notna().all(axis=None)


@pytest.mark.parametrize("page", RELEASED_EXAMPLES)
def test_released_python_examples_run(demo_directory, page):
    (demo_directory / "example.py").write_text(RELEASED_EXAMPLES[page], "utf-8")
    run_command(demo_directory, sys.executable, "example.py")


def test_released_tutorial_commands_run(demo_directory):
    commands = re.findall(r"^\$ kgfarm (?!serve|demo)(.*)$", RELEASED_PAGES["tutorial.md"], re.MULTILINE)
    assert commands
    for command in commands:
        run_command(demo_directory, BIN_DIRECTORY / "kgfarm", *shlex.split(command))
