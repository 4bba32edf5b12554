import numpy as np
import pandas as pd
import pytest
from pandas import Timestamp

from kglids_ingest.identifiers import make_label, tokenize_name
from kglids_ingest.tables import profile_frame, type_frame


def to_list(series):
    return [None if pd.isna(value) else value for value in series]


@pytest.mark.parametrize(
    ("cells", "expected_type", "expected"),
    [
        ("1|-2|+3| 4 ", "int", [1, -2, 3, 4]),
        ("1.0|NA|3.0|?|-", "int", [1, None, 3, None, None]),
        ("9007199254740993|", "int", [9007199254740993, None]),
        ("1.5|1e3|.5|inf", "float", [1.5, 1000, 0.5, np.inf]),
        ("1,234|12|1,234,567", "int", [1234, 12, 1234567]),
        ("1.234,5|2,25", "float", [1234.5, 2.25]),
        ("1 234,5|−2", "float", [1234.5, -2]),
        ("1'234.5|12,34,567.5", "float", [1234.5, 1234567.5]),
        ("$1,200.50|-$3|($4.00)|5-", "float", [1200.5, -3, -4, -5]),
        ("12%|0.5 %", "float", [12, 0.5]),
        ("$1|€2", "string", ["$1", "€2"]),
        ("00501|02134|501", "string", ["00501", "02134", "501"]),
        ("0x1F|12", "string", ["0x1F", "12"]),
        ("+4712345678|+4787654321", "string", ["+4712345678", "+4787654321"]),
        ("12345678901234567890|1", "string", ["12345678901234567890", "1"]),
        ("1.2.10|1.3.11", "string", ["1.2.10", "1.3.11"]),
        ("NA|US|US", "string", ["NA", "US", "US"]),
        ("NA|red|N/A|blue", "string", [None, "red", None, "blue"]),
        ("Canada|Ghana|Nancy|none|None", "string", ["Canada", "Ghana", "Nancy", "none", "None"]),
        ("TRUE|false|", "boolean", [True, False, None]),
        ("Yes|no", "boolean", [True, False]),
        ("F|F", "string", ["F", "F"]),
        ("03/04/2024|25/04/2024", "date", [Timestamp("2024-04-03"), Timestamp("2024-04-25")]),
        ("03/04/2024|04/25/2024", "date", [Timestamp("2024-03-04"), Timestamp("2024-04-25")]),
        ("25/04/2024|04/25/2024", "string", ["25/04/2024", "04/25/2024"]),
        ("2024-02-30|2024-02-01", "string", ["2024-02-30", "2024-02-01"]),
        (
            "3-Apr-24|April 5th, 2024|6. März 2024",
            "date",
            [Timestamp("2024-04-03"), Timestamp("2024-04-05"), Timestamp("2024-03-06")],
        ),
        (
            "1/13/2024 12:05 AM|1/13/2024 1:05:09 pm",
            "date",
            [Timestamp("2024-01-13 00:05"), Timestamp("2024-01-13 13:05:09")],
        ),
        (
            "2024-01-01T10:00+01:00|2024-01-01 09:30Z",
            "date",
            [Timestamp("2024-01-01 09:00Z"), Timestamp("2024-01-01 09:30Z")],
        ),
        ("Tue, 02 Jan 2024 10:00:00.5 -0330|", "date", [Timestamp("2024-01-02 13:30:00.5Z"), None]),
        ("9999-12-31|2024-01", "date", [Timestamp("9999-12-31"), Timestamp("2024-01-01")]),
        ("20140611T010203|", "date", [Timestamp("2014-06-11 01:02:03"), None]),
    ],
)
def test_cell_formats_are_parsed(profile_and_load, cells, expected_type, expected):
    cells = cells.split("|")
    profile, frame = profile_and_load("n,x\n" + "".join(f'1,"{cell}"\n' for cell in cells), header=True, footer_rows=0)
    assert (profile.columns[1].type, to_list(frame["x"])) == (expected_type, expected)
    assert to_list(type_frame(pd.DataFrame({"x": cells}))["x"]) == expected


@pytest.mark.parametrize(
    ("last_cell", "expected_type"), [("1.5", "float"), ("007", "string"), (" 007", "string"), ("x", "string")]
)
def test_one_outlier_in_the_last_row_determines_the_type(last_cell, expected_type):
    (column,) = profile_frame(pd.DataFrame({"x": [*map(str, range(30_000)), last_cell]}), embed=False).columns
    assert (column.type, column.null_count) == (expected_type, 0)


def test_padding_and_null_markers_in_the_last_row_are_detected():
    typed = type_frame(pd.DataFrame({"a": ["x"] * 30_000 + ["x\u00a0"], "b": ["Nice"] * 30_000 + ["NULL"]}))
    assert to_list(typed.iloc[-1]) == ["x", None]


def test_ambiguous_formats_are_reported_or_resolved_by_other_columns(profile_and_load):
    profile, frame = profile_and_load("a,n\n03/04/2024,1\n05/06/2024,2\n")
    assert frame["a"][0] == Timestamp("2024-03-04") and "no value determines" in profile.guesses[0]
    assert profile_and_load("a,b\n03/04/2024,25/04/2024\n")[1]["a"][0] == Timestamp("2024-04-03")
    assert profile_and_load("a\tb\n1.234\t2,5\n")[1]["a"][0] == 1234
    assert profile_and_load("a;b\n1.234;2.5\n")[1]["a"][0] == 1.234
    assert "ambiguous" in profile_and_load("a;b\n1,234;2\n")[0].guesses[-1]
    assert profile_and_load('[{"a": 1.234, "b": "2,5"}]', "t.json")[1]["a"][0] == 1.234


def test_digits_are_dates_only_under_a_date_name(profile_and_load):
    profile, frame = profile_and_load("order_date,date_key,amount\n20240131,20240131,20240131\n")
    assert [column.type for column in profile.columns] == ["date", "int", "int"]
    assert type_frame(pd.DataFrame({"order_date": [20240131]}))["order_date"][0] == frame["order_date"][0]
    assert "spreadsheet" in profile_and_load("date,n\n45292,1\n")[0].guesses[0]
    assert profile_and_load("date,n\n45292.5,1\n", types={"date": "date"})[1]["date"][0] == Timestamp(
        "2024-01-01 12:00"
    )


def test_declared_type_reports_the_invalid_cell_count(profile_and_load):
    profile, frame = profile_and_load("a,n\n007,1\nabout 2,2\n3.5,3\n", types={"a": "float"})
    assert to_list(frame["a"]) == [7, None, 3.5]
    assert "1 cells do not match" in profile.guesses[0]


def test_mixed_objects_become_text():
    frame = pd.DataFrame({0: [1001, "C1002", 1003.0, None]}, index=[3, 1, 2, 0])
    typed = type_frame(frame)
    assert to_list(typed[0]) == ["1001", "C1002", "1003", None]
    assert typed.index.equals(frame.index) and frame[0][3] == 1001


def test_text_types_identifiers_and_categoricals_are_detected():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "n": range(1, 61),
            "custID": rng.integers(0, 40, 60),
            "ref": [f"R-{number}" for number in range(60)],
            "year": range(1950, 2010),
            "salary": rng.choice(10**6, 60, replace=False),
            "stars": rng.integers(1, 6, 60),
            "sex": rng.choice(["Male", "Female"], 60),
            "city": rng.choice(["Oslo", "Rio de Janeiro"], 60),
            "review": [f"It came after {days} days and it works well." for days in range(60)],
        }
    )
    columns = profile_frame(frame, embed=False).columns
    assert [column.type for column in columns[-3:]] == ["string", "named_entity", "natural_language_text"]
    assert [column.name for column in columns if column.is_identifier] == ["n", "custID", "ref"]
    assert [column.name for column in columns if column.is_categorical] == ["stars", "sex", "city"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("custID", "cust id"),
        ("cust_id", "cust id"),
        (" Cust ID", "cust id"),
        ("HTTPStatus2", "http status 2"),
        ("userIDs", "user ids"),
        ("größeInM", "größe in m"),
        ("顧客ID", "顧客 id"),
        (7, "7"),
    ],
)
def test_names_are_tokenized(name, expected):
    assert tokenize_name(name) == expected.split()
    assert make_label(name) == expected
