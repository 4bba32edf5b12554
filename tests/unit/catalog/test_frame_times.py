from datetime import date

import pandas as pd
import pytest

from kgfarm import KGFarmError
from kgfarm.catalog.times.frames import find_frame_times, read_frame_time

EPOCH = 1_584_264_600  # 2020-03-15 09:30


@pytest.mark.parametrize(
    ("cells", "start", "period"),
    [
        ([pd.Timestamp("2020-03-15 09:30")], "2020-03-15 09:30", None),
        ([pd.Timestamp("2020-03-15", tz="Asia/Tokyo")], "2020-03-15 00:00+09:00", "day"),
        ([date(2020, 3, 15)], "2020-03-15", "day"),
        ([pd.Period("2020-03", "M")], "2020-03-01", "month"),
        ([pd.Period("2020", "Y")], "2020-01-01", "year"),
        (["15. März 2020"], "2020-03-15", "day"),
        (["2020-03-01"], "2020-03-01", "day"),
        (["2020-03"], "2020-03-01", "month"),
        (["2020Q2"], "2020-04-01", "quarter"),
        (["2019-20"], "2019-01-01", "year"),
        (["20200315"], "2020-03-15", "day"),
        *(([EPOCH * factor], "2020-03-15 09:30", None) for factor in (1, 1.0, 10**3, 10**6, 10**9)),
        ([EPOCH - 34_200], "2020-03-15", "day"),
        ([2020], "2020-01-01", "year"),
        ([202003], "2020-03-01", "month"),
        ([20200315], "2020-03-15", "day"),
        ([2020, 3], "2020-03-01", "month"),
        ([2020, "Mar", 15], "2020-03-15", "day"),
        ([2020, 3, 15, 9, 30], "2020-03-15 09:30", None),
        (["2020-03-15", "12:30 am"], "2020-03-15 00:30", None),
        ([date(2020, 3, 15), 517], "2020-03-15 05:17", None),
    ],
)
@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
def test_explicit_time_is_read_under_any_name(cells, start, period, backend):
    frame = pd.DataFrame({f"c{index}": [cell, None] for index, cell in enumerate(cells)}, index=[5, 5])
    time, starts = read_frame_time(frame.convert_dtypes(dtype_backend=backend) if backend else frame, list(frame))
    assert starts[0] == pd.Timestamp(start) and starts[1] is pd.NaT and time.period == period


@pytest.mark.parametrize("cells", [[], [None, None]])
def test_column_without_values_is_null(cells):
    assert read_frame_time(pd.DataFrame({"at": cells}), ["at"])[1].isna().tolist() == [True] * len(cells)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"at": ["03/01/2024"]}, "'at'.*day.*month"),
        ({"at": ["soon"]}, "cannot be read.*'at'"),
        ({"at": [12]}, "cannot be read.*'at'"),
        ({"at": [True]}, "cannot be read.*'at'"),
        ({"at": ["2020-01-15", "2020-01-16", "2020-02-30"]}, "cannot be read.*'at'"),
        ({"at": [2020], "x": [13]}, "cannot be read.*'at', 'x'"),
        ({"at": [date(2020, 1, 1)], "x": [date(2020, 1, 2)]}, "cannot be read.*'at', 'x'"),
    ],
)
def test_unreadable_time_raises(columns, message):
    with pytest.raises(KGFarmError, match=message):
        read_frame_time(pd.DataFrame(columns), list(columns))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"x": "2020-03-15", "created": EPOCH, "revenue": EPOCH}, [("created",), ("x",)]),
        ({"date": "2020-03-15", "time": "09:30"}, [("date", "time")]),
        ({"year": 2020, "month": 3, "geburtsdatum": date(1970, 1, 1)}, [("year", "month")]),
        ({"year": 2020, "sold_on": date(2020, 3, 15)}, [("sold_on",)]),
        ({"year": 2020, "month": 3, "day": 15, "time_hour": pd.Timestamp("2020-03-15 09:00Z")}, [("time_hour",)]),
        ({"birth_year": 1980, "model_year": 2010, "rooms": 2020, "month": 3, "name": "Ann"}, []),
    ],
)
def test_cutoff_candidates(columns, expected):
    assert find_frame_times(pd.DataFrame(columns, index=[0])) == expected
