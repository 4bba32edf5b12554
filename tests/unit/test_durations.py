from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from kgfarm.utils.durations import format_duration, parse_duration
from kglids_ingest.errors import InputError


@pytest.mark.parametrize(
    "value", [1.5, np.float32(1.5), "1.5", "36h", " 1D 12 hours", pd.Timedelta("36h"), np.timedelta64(36, "h")]
)
def test_duration_is_days_timedelta_or_text(value):
    duration = parse_duration("delay", value)
    assert type(duration) is timedelta and duration == timedelta(hours=36)


@pytest.mark.parametrize("value", [-1, "-1d", "3m", "soon", "", None, True, np.nan, np.inf, np.timedelta64("NaT", "s")])
def test_invalid_duration_names_parameter(value):
    with pytest.raises(InputError, match="`delay` must be"):
        parse_duration("delay", value)


@pytest.mark.parametrize("text", ["0d", "30d", "36h", "90min", "61s", "0.25s"])
def test_formatted_duration_round_trips(text):
    assert format_duration(parse_duration("delay", text)) == text
