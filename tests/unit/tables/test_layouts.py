"""Tests the detection of file formats, dialects, headers and footers."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables import is_table_file, load_table, profile_file
from kglids_ingest.tables.readers import formats

TRIAL_COUNT = 100
SALES = pd.DataFrame(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "name": ["José Müller", "Lee, Ann", 'Al "Bo" Cy', "Søren", "Zoë", "Ed"],
        "day": pd.to_datetime(["2024-04-03", "2024-04-25", "2024-05-01", "2024-06-30", "2024-07-04", None]),
        "price": [1234.5, 2.25, -3.0, np.nan, 0.5, 10.75],
        "note": ["a", "b", None, "c", "d", "e"],
    }
)
CLEAN_CSV = SALES.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN_CSV.splitlines()


def join_lines(*rows):
    return "\n".join(rows) + "\n"


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no last newline": CLEAN_CSV.rstrip(),
    "byte order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": SALES.to_csv(index=False, sep="\t").encode("utf-16"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "pipes": SALES.to_csv(index=False, sep="|"),
    "german": SALES.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "quoted decimal commas": SALES.to_csv(index=False, decimal=","),
    "american": SALES.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": SALES.to_csv(index=False, date_format="%b %d, %Y"),
    "all quoted": SALES.to_csv(index=False, quoting=1),
    "padded quotes": SALES.to_csv(index=False, quoting=1).replace('","', '", "'),
    "backslashes": SALES.to_csv(index=False, quoting=1, doublequote=False, escapechar="\\"),
    "null markers": SALES.to_csv(index=False, na_rep="NULL"),
    "separator directive": "sep=;\n" + SALES.to_csv(index=False, sep=";"),
    "title": "Sales report\n\n" + CLEAN_CSV,
    "title with a comma": "Sales, by customer\n" + CLEAN_CSV,
    "padded title": "Sales report,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN_CSV,
    "comments": "# by the till\n# version 2\n" + CLEAN_CSV,
    "group names": "Who,,When,What,\n" + CLEAN_CSV,
    "units": join_lines(HEADER, ",,,(EUR),", *ROWS),
    "rows end with a separator": join_lines(HEADER, *(row + "," for row in ROWS)),
    "all lines end with a separator": CLEAN_CSV.replace("\n", ",,\n"),
    "short row": join_lines(HEADER, *(row.removesuffix(",") for row in ROWS)),
    "blank rows": join_lines("", HEADER, "", *ROWS[:2], ",,,,", "   ", *ROWS[2:], "", ",,,,"),
    "footer": CLEAN_CSV + "\nSource: the till\n6 rows\n",
    "total": CLEAN_CSV + "Total,,,1245.0,\n",
    "repeated header": join_lines(HEADER, *ROWS[:3], HEADER, *ROWS[3:]),
    "everything": join_lines("Report", "", HEADER, *(row.removesuffix(",") for row in ROWS), ",,,,", "End of report"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_loads_as_the_same_frame(profile_and_load, variant):
    profile, frame = profile_and_load(CSV_VARIANTS[variant])
    assert_frame_equal(frame, SALES)
    assert profile.value_hash == profile_and_load(CLEAN_CSV)[0].value_hash


def make_zip(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("shop.csv", data)
    return buffer.getvalue()


WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CLEAN_CSV.encode())),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(CLEAN_CSV.encode())),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(CLEAN_CSV.encode())),
    "t.csv.zip": lambda path: path.write_bytes(make_zip(CLEAN_CSV)),
    "t.txt": lambda path: SALES.to_csv(path, index=False, sep="\t"),
    "t.parquet": lambda path: SALES.set_axis(list("uvwxyz")).to_parquet(path),
    "t.xlsx": lambda path: SALES.to_excel(path, index=False, startrow=2, startcol=1),
    "t.jsonl": lambda path: SALES.to_json(path, orient="records", lines=True, date_format="iso"),
    **{
        f"{orient}.json": lambda path, orient=orient: SALES.to_json(
            path, orient=orient, date_format="iso", **({"index": False} if orient == "table" else {})
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_loads_all_or_selected_columns(profile_and_load, tmp_path, name):
    WRITERS[name](tmp_path / name)
    profile, frame = profile_and_load(None, name)
    assert is_table_file(name)
    assert_frame_equal(frame, SALES)
    assert_frame_equal(load_table(tmp_path / name, profile.layout, ["price", "id"]), SALES[["price", "id"]])
    with pytest.raises(KGFarmError, match="Did you mean 'price'"):
        load_table(tmp_path / name, profile.layout, ["prise"])


def test_workbook_has_one_table_per_sheet_except_prose_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "workbook.xlsx") as workbook:
        pd.DataFrame({"About this workbook": ["It was made by the till."]}).to_excel(workbook, index=False)
        SALES.to_excel(workbook, sheet_name="All", index=False)
        SALES.head(2).to_excel(workbook, sheet_name="Some", index=False)
    profiles = profile_file(path)
    assert {profile.sheet: len(load_table(path, profile.layout)) for profile in profiles} == {"All": 6, "Some": 2}
    assert [profile.sheet for profile in profiles] == ["All", "Some"]


@pytest.mark.parametrize(
    ("text", "expected_names", "expected_row_count"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n4.7,3.2,other\n", ["column_0", "column_1", "column_2"], 3),
        ("e,x,s\np,x,s\ne,b,y\n", ["column_0", "column_1", "column_2"], 3),
        ("1 2.5   3\n 4 5.5 6\n", ["column_0", "column_1", "column_2"], 2),
        ("city,land\nOslo,Norway\nRome,Italy\n", ["city", "land"], 2),
        ("land,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,1.5,2.5\n3.5,4.5,5.5\n", ["0", "1", "2"], 2),
        (",value\n0,1.5\n1,2.5\n", ["Unnamed: 0", "value"], 2),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', ["Unnamed: 0", "a", "b"], 2),
        ("x,x,x.1,x\n1,2,3,4\n", ["x", "x.2", "x.1", "x.3"], 1),
        (
            "unit price,mass[kg],growth%,a/b,größe\n1,2,3,4,5\n",
            ["unit price", "mass[kg]", "growth%", "a/b", "größe"],
            1,
        ),
        ("price\n1,5\n2,25\n", ["price"], 2),
        ("#,name\n1,Ann\n2,Bo\n", ["#", "name"], 2),
        ("a,b\n", ["a", "b"], 0),
        ("firm,sales\nShell,5\nEni,7\nTotal,6\n", ["firm", "sales"], 3),
        ("name,age,city\nAnn,30,Oslo\nBo,31,Rome\nCy\n", ["name", "age", "city"], 3),
        ("name,a,b\nAnn,absent,absent\nBo,1,2\nCy,3,4\nDi,5,6\n", ["name", "a", "b"], 4),
        ('a\tb\n1\t"so\n2\t"it" is\n3\tno\n', ["a", "b"], 3),
    ],
)
def test_header_and_row_count_are_detected(profile_and_load, text, expected_names, expected_row_count):
    _, frame = profile_and_load(text)
    assert (list(frame), len(frame)) == (expected_names, expected_row_count)


def test_guesses_are_reported_without_cell_values(profile_and_load):
    profile, _ = profile_and_load(("Secret title\n" + CSV_VARIANTS["german"] + "Source: Secret\n").encode("cp1252"))
    notes = " ".join(profile.guesses)
    for setting in ("skip_rows", "encoding", "separator", "footer_rows", "decimal"):
        assert f"`{setting}`" in notes
    assert not any(value in notes + profile.layout for value in ("Secret", "Zo", "1234"))
    assert profile_and_load(CLEAN_CSV)[0].guesses == ()


def test_settings_override_every_guess(profile_and_load):
    text = "junk:1\n01/02/2024 10:00:1.234:7:-9:Łódź\n".replace("10:00", "")
    _, frame = profile_and_load(
        (text + "end\n").encode("cp1250"),
        encoding="cp1250",
        separator=":",
        skip_rows=1,
        header=False,
        names=["at", "amount", "code", "age", "city"],
        footer_rows=1,
        decimal=",",
        day_first=True,
        time_zone="Europe/Paris",
        missing=["-9"],
        types={"code": "string"},
    )
    assert frame.drop(columns="age").iloc[0].tolist() == [
        pd.Timestamp("2024-02-01", tz="Europe/Paris"),
        1234,
        "7",
        "Łódź",
    ]
    assert frame["age"].isna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seperator": ";"}, "Did you mean 'separator'"),
        ({"decimal": ";"}, "`decimal`"),
        ({"encoding": "rot13"}, "`encoding`"),
        ({"time_zone": "Mars/Olympus"}, "`time_zone`"),
        ({"types": {"price": "money"}}, "`types`"),
        ({"types": {"prise": "float"}}, "Did you mean 'price'"),
        ({"names": ["a"]}, "`names`.*got 1 names for 5"),
        ({"skip_rows": 50}, "`skip_rows`.*less than the row count \\(7\\), got 50"),
    ],
)
def test_invalid_setting_raises(profile_and_load, settings, message):
    with pytest.raises(KGFarmError, match=message):
        profile_and_load(CLEAN_CSV, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("package.json", '{"name": "app", "scripts": {"test": "x"}, "files": ["a", "b"]}'),
        ("settings.json", '// mine\n{"a": 1,}'),
        ("list.json", "[1, 2, 3]"),
        ("empty.json", ""),
        ("empty.txt", ""),
        ("requirements.txt", "numpy>=2,<3\npandas\nscipy==1.0\n"),
        ("readme.txt", "Hello, world.\nThis is, as you see, prose.\nIt goes on, and on.\nAnd ends.\n"),
        ("model.dat", bytes(range(256)) * 4),
    ],
)
def test_non_tabular_json_and_text_yield_no_table(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert profile_file(tmp_path / name) == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", CLEAN_CSV + "7,Lee, Ann,2024-01-01,1,x\n" + ROWS[0], "row 8 has 6 cells"),
        ("t.csv", 'a,b\n1,x\n2,"y\n3,z\n4,w\n', "quote is never closed"),
        *((name, "\n\n<!DOCTYPE html>\n<html>", "web page") for name in ("t.csv", "t.xlsx", "t.parquet")),
        *(
            (name, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
            for name in ("t.csv", "t.csv.gz", "t.xlsx", "t.parquet", "t.json", "t.txt")
        ),
        ("t.csv.gz", gzip.compress(b"<!DOCTYPE html>\n<html>"), "web page"),
        ("t.csv", "<!DOCTYPE html>\n<html>".encode("utf-16"), "web page"),
        ("t.csv", bytes(range(256)) * 4, "not text"),
        ("t.csv", ",".join(["a"] * 50_001), "limit is 50,000"),
        ("t.csv.gz", gzip.compress(CLEAN_CSV.encode())[:-20], "ended"),
        ("t.csv.gz", CLEAN_CSV, "gzip"),
        ("t.parquet", CLEAN_CSV, "Parquet"),
        ("t.csv.xls", CLEAN_CSV, "text, not a workbook"),
        ("t.xlsx", CLEAN_CSV, "workbook"),
        ("t.json", '[{"a": 1}, {"a"', "not valid JSON"),
        ("t.jsonl", '{"a": 1}\n{"a"\n', "line 2"),
        ("t.json", '[{"a.b": 1, "a": {"b": 2}}]', "both as a key and as a nested field"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_file_raises_with_its_name_and_the_cause(profile_and_load, name, content, cause):
    with pytest.raises(KGFarmError, match=f"{name}.*{cause}"):
        profile_and_load(content, name)


def test_long_rows_can_be_skipped(profile_and_load):
    profile, frame = profile_and_load("a,b\n1,2\n3,4\n5,6,7\n8,9\n", skip_long_rows=True)
    assert frame["a"].tolist() == [1, 3, 8]
    assert "skipped: 1" in profile.guesses[0]


def test_row_size_and_decompression_limits_are_enforced(profile_and_load, monkeypatch):
    short_rows = "a,b\n" + "1,x\n" * 200
    assert len(profile_and_load(short_rows + f"2,{'y' * 3_000_000}\n3,z\n")[1]["b"][200]) == 3_000_000
    monkeypatch.setattr(formats, "MAX_ROW_BYTES", 1 << 12)
    for text in (f"a,b\n1,{'y' * 20_000}\n", short_rows + f"2,{'y' * 20_000}\n3,z\n"):
        with pytest.raises(KGFarmError, match="longer than the limit"):
            profile_and_load(text)
    monkeypatch.setattr(formats, "MAX_DOCUMENT_BYTES", 1 << 16)
    with pytest.raises(KGFarmError, match="decompresses to over"):
        profile_and_load(gzip.compress(b"1,2\n" * 1_000_000), "t.csv.gz")


def test_encoding_is_detected_after_a_long_ascii_prefix(profile_and_load):
    _, frame = profile_and_load(("city,n\n" + "Oslo,1\n" * 200_000 + "Besançon,2\n").encode("cp1252"))
    assert frame["city"].iloc[-1] == "Besançon"


def test_nested_json_objects_are_flattened(profile_and_load):
    _, frame = profile_and_load('[{"a": {"b": 1}, "tags": ["x"]}, {"a": {"b": 2}, "late": 1.5}]', "t.json")
    assert frame.iloc[0].dropna().to_dict() == {"a.b": 1, "tags": '["x"]'} and frame["late"][1] == 1.5


def test_named_range_index_in_parquet_becomes_a_column(profile_and_load, tmp_path):
    SALES.drop(columns="id").set_axis(pd.RangeIndex(1, 7, name="id")).to_parquet(tmp_path / "t.parquet")
    profile, frame = profile_and_load(None, "t.parquet")
    assert_frame_equal(frame, SALES, check_like=True)
    assert_frame_equal(load_table(tmp_path / "t.parquet", profile.layout, ["id", "day"]), SALES[["id", "day"]])


def test_distant_cell_is_ignored_if_empty_and_raises_otherwise(profile_and_load, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2]):
        workbook.active.append(row)
    workbook.active["XFD5000"].number_format = "0.0"
    workbook.save(tmp_path / "t.xlsx")
    assert profile_and_load(None, "t.xlsx")[1].shape == (1, 2)
    workbook.active["XFD5000"] = 1
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(KGFarmError, match="spans over"):
        profile_and_load(None, "t.xlsx")


def test_random_tables_survive_a_csv_round_trip(profile_and_load):
    rng = np.random.default_rng(0)
    texts = ["Ann", "b c", "x,y", "x;y", "a|b", 'say "hi"', "two\nlines", "é", "#1", "O'Neil", "Page", "a\tb"]
    column_generators = [
        lambda size: pd.array(rng.integers(-50, 5000, size), "Int64"),
        lambda size: rng.integers(-9000, 9000, size) + rng.choice([0.25, 0.5], size),
        lambda size: rng.choice(texts, size),
        lambda size: pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(0, 18, size), unit="D"),
    ]
    for _ in range(TRIAL_COUNT):
        row_count = rng.integers(4, 30)
        frame = pd.DataFrame(
            {f"c{index}": column_generators[rng.integers(4)](row_count) for index in range(rng.integers(2, 7))}
        )
        frame.iloc[rng.integers(row_count), rng.integers(1, frame.shape[1])] = None
        text = frame.to_csv(
            index=False,
            sep=rng.choice(list(",;\t|")),
            decimal=rng.choice(list(".,")),
            date_format=str(rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %B %Y"])),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        loaded = profile_and_load(rng.choice(["", "The title\n", "\n"]) + text)[1]
        assert_frame_equal(loaded.convert_dtypes(), frame.convert_dtypes(), obj=repr(text))


@pytest.mark.parametrize("separator", ["'", "\\", "^", "]", "§"])
def test_separator_directive_accepts_special_characters(profile_and_load, separator):
    _, frame = profile_and_load(f'sep={separator}\na{separator}b\n1{separator}"x" y\n2{separator}z\n')
    assert frame.to_dict("list") == {"a": [1, 2], "b": ["x y", "z"]}


@pytest.mark.parametrize("title", ["sep=\r\n", '"sep="\n'])
def test_directive_without_a_valid_separator_is_a_title(profile_and_load, title):
    _, frame = profile_and_load(title + "a,b\n1,2\n3,4\n")
    assert frame.to_dict("list") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ('a"b\n1"x\n', {"separator": '"'}, "x"),
        ("'a'b\n'1'x\n", {"separator": "'"}, "x"),
        ("a,b\n1,\\x,y\\\n", {"quote": "\\"}, "x,y"),
        ("a,b\n1, (x,y(\n", {"quote": "(", "separator": ","}, "x,y"),
    ],
)
def test_detected_dialect_never_conflicts_with_a_setting(profile_and_load, text, settings, expected):
    assert profile_and_load(text, header=True, **settings)[1]["b"].tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("a;b\n1;2\n", {"separator": ";", "quote": ";"}),
        ("a,b\n1,2\n", {"quote": ","}),
        ("1 2\n3 4\n", {"quote": " "}),
        ("a,b\n1,  x \n", {"quote": " "}),
    ],
)
def test_quote_setting_that_conflicts_with_the_separator_raises(profile_and_load, text, settings):
    with pytest.raises(KGFarmError, match=f"`quote`.*got {settings['quote']!r}"):
        profile_and_load(text, **settings)


def test_random_text_loads_or_raises_kgfarm_error(profile_and_load):
    rng = np.random.default_rng(0)
    fragments = [*",,,;;\t|\"'\\ \r\n\n\n\n#0%$-.:\0é", "a", "1", "1,5", "NA", "2024-01-01", "Total", "sep=", "1e999"]
    outcomes = set()
    for _ in range(TRIAL_COUNT):
        text = "".join(fragments[index] for index in rng.integers(len(fragments), size=rng.integers(1, 40)))
        dialect_settings = {
            key: str(rng.choice(list(",;\t\"'\\ ^]("))) for key in ("separator", "quote") if rng.random() < 0.6
        }
        for settings in ({}, dialect_settings):
            try:
                profile_and_load(text, **settings)
                outcomes.add("loaded")
            except KGFarmError:
                outcomes.add("rejected")
    assert outcomes == {"loaded", "rejected"}
