import numpy as np
import pandas as pd
import pytest

from kglids_ingest.sampling import sample_row_indices, sample_rows


@pytest.mark.parametrize("row_count", [0, 3, 5])
def test_all_indices_are_returned_up_to_max_rows(row_count):
    assert sample_row_indices(row_count, max_rows=5).tolist() == list(range(row_count))


@pytest.mark.parametrize("row_count", [51, 1000, 10**12])
def test_indices_are_sorted_distinct_and_in_range(row_count):
    indices = sample_row_indices(row_count, max_rows=50)
    assert len(indices) == 50 and (np.diff(indices) > 0).all()
    assert indices[0] >= 0 and indices[-1] < row_count


def test_sample_depends_only_on_the_seed():
    assert sample_row_indices(1000, 50).tolist() == sample_row_indices(1000, 50, seed=0).tolist()
    assert sample_row_indices(1000, 50).tolist() != sample_row_indices(1000, 50, seed=1).tolist()


def test_short_frame_is_returned_without_a_copy():
    frame = pd.DataFrame({"value": range(5)})
    assert sample_rows(frame, max_rows=5) is frame


def test_rows_are_sampled_by_position_and_keep_their_index():
    frame = pd.DataFrame({"position": range(100)}, index=[9, 8, 7, 6] * 25)
    sample = sample_rows(frame, max_rows=10, seed=3)
    assert sample["position"].tolist() == sample_row_indices(100, 10, seed=3).tolist()
    assert sample.index.tolist() == frame.index[sample["position"]].tolist()
