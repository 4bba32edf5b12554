import os
import random
import shutil

import pandas as pd
import pytest

from kgfarm import KGFarm, KGFarmError
from tests.support.files import write_files
from tests.support.graphs import get_quads

PEOPLE_CSV = "person_id,age\n1,30\n2,\n3,50\n"
SCRIPT = 'import pandas as pd\ndf = pd.read_csv("people.csv")\ndf["age"] = df["age"].fillna(0)\n'


@pytest.fixture
def farm(tmp_path):
    return KGFarm(tmp_path / "workspace")


@pytest.fixture
def data_directory(tmp_path):
    return write_files(tmp_path / "data", {"hr/people.csv": PEOPLE_CSV, "hr/clean.py": SCRIPT})


def get_counts(report):
    return report.tables, report.pipelines, report.unchanged, report.removed, len(report.skipped)


def get_table_names(farm):
    return farm.get_tables()["table"].tolist()


def test_ingest_creates_tables_pipelines_and_applied_edges(farm, data_directory):
    assert get_counts(farm.ingest(data_directory)) == (1, 1, 0, 0, 0)
    assert farm.get_tables().drop(columns="group").to_numpy().tolist() == [
        ["hr/people.csv", "data", "hr", str(data_directory / "hr/people.csv"), 3, 2]
    ]
    assert farm.get_pipelines()[["pipeline", "dataset"]].to_numpy().tolist() == [["hr/clean.py", "hr"]]
    edges = farm.query("SELECT ?column { ?call farm:isAppliedTo/schema:name ?column ; a farm:DataCleaning }")
    assert edges["column"].tolist() == ["age"]


def test_second_ingest_writes_nothing(farm, data_directory):
    farm.ingest(data_directory)
    revision = farm.workspace.read()
    os.utime(data_directory / "hr/people.csv")
    assert get_counts(farm.ingest(data_directory)) == (0, 0, 2, 0, 0)
    assert farm.workspace.read() is revision


def test_change_with_same_size_and_mtime_is_detected(farm, data_directory, monkeypatch):
    monkeypatch.setattr("kglids_ingest.hashing._TIMESTAMP_RESOLUTION_NS", 0)
    farm.ingest(data_directory)
    stat = (data_directory / "hr/people.csv").stat()
    write_files(data_directory, {"hr/people.csv": PEOPLE_CSV.replace("50", "60")})
    os.utime(data_directory / "hr/people.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(KGFarmError, match=r"people\.csv.*changed.*(?i:ingest)"):
        farm.load_table("people.csv")
    farm.ingest(data_directory)
    assert farm.get_columns("people.csv")["max"].tolist() == [3, 60]


def test_deleted_files_lose_their_triples_and_sketches(farm, data_directory):
    farm.ingest(data_directory)
    shutil.rmtree(data_directory / "hr")
    write_files(data_directory, {"README.md": "An empty directory would be an error."})
    assert get_counts(farm.ingest(data_directory)) == (0, 0, 0, 2, 0)
    assert not [quad for quad in get_quads(farm) if "/data/hr" in str(quad)]
    assert not list(farm.workspace.sketch_directory.iterdir())


def test_missing_source_directory_raises_and_removes_nothing(farm, data_directory):
    farm.ingest(data_directory)
    initial_quads = get_quads(farm)
    data_directory.rename(data_directory.with_name("renamed"))
    with pytest.raises(KGFarmError, match="missing"):
        farm.ingest(data_directory)
    assert get_quads(farm) == initial_quads


def test_broken_symlink_is_skipped_and_removes_nothing(farm, data_directory, tmp_path):
    mount_directory = write_files(tmp_path / "mount_directory", {"sales.csv": "n,m\n1,2\n"})
    (data_directory / "mounted").symlink_to(mount_directory)
    (data_directory / "loop").symlink_to(data_directory)
    farm.ingest(data_directory)
    mount_directory.rename(tmp_path / "renamed")
    assert farm.ingest(data_directory).skipped["path"].tolist() == ["mounted"]
    assert get_table_names(farm) == ["hr/people.csv", "mounted/sales.csv"]


def test_unreadable_directory_is_skipped_and_removes_nothing(farm, data_directory, monkeypatch):
    farm.ingest(data_directory)
    scandir = os.scandir

    def scandir_denying_hr(path):  # File permissions would not apply to root.
        if str(path).endswith("hr"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_denying_hr)
    assert "Permission denied" in farm.ingest(data_directory).skipped["reason"][0]
    assert get_table_names(farm) == ["hr/people.csv"]


def test_directories_with_the_same_name_become_distinct_sources(farm, data_directory, tmp_path):
    same_name_directory = write_files(tmp_path / "other" / "data", {"hr/people.csv": "a,b\n1,2\n"})
    farm.ingest(data_directory, same_name_directory)
    assert farm.get_sources()["source"].tolist() == ["data", "data-2"]
    with pytest.raises(KGFarmError, match="'data:hr/people.csv', 'data-2:hr/people.csv'"):
        farm.load_table("people.csv")
    assert list(farm.load_table("data-2:people.csv")) == ["a", "b"]
    (same_name_directory / "hr/people.csv").unlink()
    farm.ingest(same_name_directory)
    assert len(farm.load_table("people")) == 3


def test_forget_source_leaves_other_sources_unchanged(farm, data_directory, tmp_path):
    farm.ingest(data_directory)
    initial_quads = get_quads(farm)
    farm.ingest(shutil.copytree(data_directory, tmp_path / "copy"), name="second")
    farm.forget_source("second")
    assert get_quads(farm) == initial_quads


def test_move_source_preserves_iris(farm, data_directory, tmp_path):
    farm.ingest(data_directory)
    initial_quads = get_quads(farm)
    farm.move_source("data", moved := data_directory.rename(tmp_path / "moved"))
    assert get_counts(farm.ingest(moved)) == (0, 0, 2, 0, 0)
    assert [quad[3] for quad in get_quads(farm) - initial_quads] == [f'"{moved}"']


def test_move_source_to_a_directory_of_other_files_raises(farm, data_directory, tmp_path):
    farm.ingest(data_directory)
    with pytest.raises(KGFarmError, match="none of the files"):
        farm.move_source("data", write_files(tmp_path / "other", {"pay.csv": PEOPLE_CSV}))


def test_table_is_resolved_by_its_path(farm, data_directory):
    farm.ingest(data_directory)
    for name in (farm.get_tables()["path"][0], "data/hr/people.csv", data_directory / "hr" / "people.csv"):
        assert len(farm.load_table(name)) == 3


def test_periods_are_read_as_their_first_day(farm, data_directory):
    months = pd.period_range("2020-01", periods=3, freq="M")
    pd.DataFrame({"month": months, "sales": [3, 1, 2]}).to_parquet(data_directory / "sales.parquet")
    farm.ingest(data_directory)
    assert farm.get_columns("sales")["type"].tolist() == ["date", "int"]
    assert farm.load_table("sales")["month"].tolist() == months.to_timestamp().tolist()


def test_single_file_ingest_leaves_other_files_alone(farm, data_directory):
    assert get_counts(farm.ingest(data_directory / "hr/people.csv")) == (1, 0, 0, 0, 0)
    assert get_counts(farm.ingest(data_directory / "hr/clean.py")) == (0, 1, 0, 0, 0)
    assert farm.get_operations()["table"].tolist() == ["people.csv"]


def test_hidden_directories_environments_and_checkpoints_are_ignored(farm, data_directory):
    directories = [".git", ".ipynb_checkpoints", "env/lib", "conda/lib", "node_modules/x", "__MACOSX"]
    write_files(data_directory, {f"{directory}/t.csv": PEOPLE_CSV for directory in directories})
    write_files(data_directory, {"env/pyvenv.cfg": "", "conda/conda-meta/history": "", "~$book.xlsx": "lock"})
    assert get_counts(KGFarm(data_directory / "inside").ingest(data_directory)) == (1, 1, 0, 0, 0)


def test_invalid_file_is_reported_on_every_ingest_without_aborting_it(farm, data_directory):
    write_files(data_directory, {"broken.parquet": "not parquet", "empty.ipynb": ""})
    for expected in [(1, 1, 0, 0, 2), (0, 0, 2, 0, 2)]:
        report = farm.ingest(data_directory)
        assert get_counts(report) == expected
        assert report.skipped["path"].tolist() == ["broken.parquet", "empty.ipynb"]


def test_pipeline_code_is_never_executed(farm, data_directory, tmp_path):
    write_files(data_directory, {"run.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    assert farm.ingest(data_directory).pipelines == 2
    assert not (tmp_path / "ran").exists()


def test_new_table_reanalyzes_only_the_pipelines_that_read_it(farm, tmp_path):
    data_directory = write_files(tmp_path / "data", {"clean.py": SCRIPT, "other.py": "import os\n"})
    farm.ingest(data_directory)
    write_files(data_directory, {"data/people.csv": PEOPLE_CSV})
    assert get_counts(farm.ingest(data_directory)) == (1, 1, 1, 0, 0)
    assert farm.get_operations()[["table", "column"]].to_numpy().tolist() == [["data/people.csv", "age"]]


def test_new_rows_reanalyze_only_the_pipelines_that_read_that_file(farm, tmp_path):
    absolute_path_script = SCRIPT.replace("people.csv", "/content/people.csv")
    files = {
        "a/people.csv": PEOPLE_CSV,
        "a/clean.py": SCRIPT,
        "b/people.csv": PEOPLE_CSV,
        "b/clean.py": absolute_path_script,
    }
    data_directory = write_files(tmp_path / "data", files)
    farm.ingest(data_directory)
    for directory in "ab":
        write_files(data_directory, {f"{directory}/people.csv": PEOPLE_CSV + PEOPLE_CSV.splitlines(keepends=True)[-1]})
        assert get_counts(farm.ingest(data_directory))[:3] == (1, 1, 2)
    write_files(
        data_directory, {"a/people.csv": "wind,rain\n1,2\n3,4\n"}
    )  # Headers decide among files of the same name.
    assert get_counts(farm.ingest(data_directory))[:3] == (1, 2, 1)


def test_changed_module_reanalyzes_the_pipelines_that_import_it(farm, data_directory):
    write_files(
        data_directory, {"hr/clean.py": 'import pandas, tools\ndf = tools.clean(pandas.read_csv("people.csv"))\n'}
    )
    for call, operation in [("fillna(0)", "fillna"), ("dropna()", "drop")]:
        write_files(data_directory, {"hr/tools.py": f"def clean(df):\n    return df.{call}\n"})
        farm.ingest(data_directory)
        assert farm.get_operations("clean.py")["operation"].tolist() == [operation]


def test_settings_file_overrides_inferred_formats(farm, data_directory):
    write_files(data_directory, {"hr/dates.csv": "n,day\n1,03/04/2024\n2,05/06/2024\n"})
    assert "hr/dates.csv" in farm.ingest(data_directory).notes["path"].tolist()
    for day_first, month in [("true", 4), ("false", 3)]:
        write_files(
            data_directory, {"hr/kgfarm.toml": f'[tables."dat*.csv"]\nday_first = {day_first}\n[tables."typo.csv"]\n'}
        )
        report = farm.ingest(data_directory)
        assert (report.tables, farm.load_table("dates.csv")["day"][0].month) == (1, month)
        assert report.notes.to_numpy().tolist() == [["hr/kgfarm.toml", "No table file matches 'typo.csv'."]]


def test_invalid_settings_file_leaves_its_directory_unchanged(farm, data_directory):
    farm.ingest(data_directory)
    write_files(data_directory, {"hr/kgfarm.toml": "[tabels.x]", "hr/new.csv": PEOPLE_CSV, "top.csv": PEOPLE_CSV})
    assert "Did you mean 'tables'" in farm.ingest(data_directory).skipped["reason"][0]
    assert get_table_names(farm) == ["hr/people.csv", "top.csv"]


def test_incremental_ingests_produce_the_graph_of_a_full_ingest(farm, tmp_path):
    rng, data_directory = random.Random(0), tmp_path / "data"

    def make_csv():
        header = ["person_id", *rng.sample(["age", "income", "salary", "city", "age_years", "score"], 3)]
        row_count = rng.choice([20, 40])
        rows = [
            [row_id if row_count == 20 else rng.randint(1, 20), *rng.choices(range(90), k=3)]
            for row_id in range(1, row_count + 1)
        ]
        return "\n".join(",".join(map(str, row)) for row in [header, *rows])

    paths = [f"{directory}/{name}.csv" for directory in "abc" for name in ("people", "visits", "pay")]
    for step in range(5):
        write_files(data_directory, {path: make_csv() for path in rng.sample(paths, 7 if step == 0 else 2)})
        write_files(data_directory, {f"{rng.choice('abc')}/clean.py": SCRIPT + "\n" * step})
        (data_directory / rng.choice(paths)).unlink(missing_ok=True)
        farm.ingest(data_directory)
        fresh_farm = KGFarm(tmp_path / f"clean-{step}")
        fresh_farm.ingest(data_directory)
        assert get_quads(farm) == get_quads(fresh_farm)


@pytest.mark.parametrize("name", ["", "a:b", "data"])
def test_invalid_source_name_raises_with_its_value(farm, data_directory, tmp_path, name):
    farm.ingest(data_directory)
    with pytest.raises(KGFarmError, match=f"`name` must be .* got {name!r}"):
        farm.ingest(write_files(tmp_path / "other", {"pay.csv": PEOPLE_CSV}), name=name)
