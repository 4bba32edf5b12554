from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarmError
from kgfarm.utils.dataframe_validation import normalize_dtypes, validate_column_names, validate_frame

NORMALIZED_FRAME = pd.DataFrame(
    {
        "count": [1, 2, 3],
        "nullable_count": [1, None, 3],
        "fraction": [0.5, None, 1.5],
        "flag": [True, None, False],
        "city": ["Oslo", None, "none"],
        "naive_time": pd.to_datetime(["2024-01-01", None, "2024-03-01"]),
        "aware_time": pd.to_datetime(["2024-01-01", None, "2024-03-01"]).tz_localize("Europe/Paris"),
    }
)


@pytest.mark.parametrize(
    "convert",
    [
        lambda df: df.convert_dtypes(),
        lambda df: df.convert_dtypes(dtype_backend="pyarrow"),
        lambda df: df.astype("category"),
        lambda df: df.astype(object),
    ],
)
def test_every_dtype_backend_normalizes_to_the_same_frame(convert):
    pd.testing.assert_frame_equal(normalize_dtypes(convert(NORMALIZED_FRAME)), normalize_dtypes(NORMALIZED_FRAME))


def test_mixed_types_become_text():
    column = normalize_dtypes(pd.DataFrame({"code": [1001, "C1002", 1003.0, None]}))["code"]
    assert column[:3].tolist() == ["1001", "C1002", "1003"]
    assert pd.isna(column[3])


def test_cells_are_formatted_as_in_a_file():
    cells = pd.Series([1e300, b"raw", ["a"], "cut \ud83d"], dtype=object)
    assert normalize_dtypes(cells.to_frame())["0"].tolist() == ["1e+300", "raw", '["a"]', "cut \ufffd"]
    assert normalize_dtypes(cells.tail(1).to_frame())["0"].tolist() == ["cut \ufffd"]


def test_python_objects_become_numbers_and_dates():
    frame = normalize_dtypes(pd.DataFrame({"price": [Decimal("1.5"), None], "day": [date(2024, 1, 2), None]}))
    assert frame["price"].dtype == np.float64
    assert frame["day"][0] == pd.Timestamp("2024-01-02")


def test_large_integers_are_never_rounded():
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64"), "hash": np.array([2**63 + 1, 1], "u8")})
    assert normalize_dtypes(frame).iloc[0].tolist() == [2**60 + 1, str(2**63 + 1)]


@pytest.mark.parametrize("labels", [["x", "x"], [1, "1"]])
def test_duplicate_labels_raise_with_the_label(labels):
    with pytest.raises(KGFarmError, match=f"'{labels[0]}'"):
        validate_frame(pd.DataFrame([[1, 2]], columns=labels))


def test_input_frame_is_not_modified():
    frame = pd.DataFrame({0: pd.array([1, None], "Int64")}, index=[5, 3])
    original = frame.copy()
    result = normalize_dtypes(frame)
    result.iloc[0, 0] = 9
    assert (list(result.columns), list(result.index)) == (["0"], [0, 1])
    pd.testing.assert_frame_equal(frame, original)


def test_unknown_column_raises_with_suggestion():
    assert validate_column_names(["0", "age"], [0, "age"]) == ["0", "age"]
    with pytest.raises(KGFarmError, match="Did you mean 'age'"):
        validate_column_names(["age"], "agee")
