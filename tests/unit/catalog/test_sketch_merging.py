import numpy as np
import pandas as pd
import pytest

from kgfarm.catalog.groups.merging import merge_table_sketches
from kglids_ingest.tables import profile_frame
from kglids_ingest.tables.sketch import hash_values


def merge_frames(frames):
    sketches = ({each.name: each.sketch for each in profile_frame(frame, embed=False).columns} for frame in frames)
    return merge_table_sketches(sketches, list(map(len, frames)))


@pytest.mark.parametrize(("row_count", "member_count"), [(200, 3), (5000, 100), (240_000, 3), (240_000, 130)])
def test_merged_sketches_count_and_contain_the_values_of_all_members(row_count, member_count):
    values = np.random.default_rng(0).integers(0, row_count, row_count)
    frame = pd.DataFrame({"id": range(row_count), "value": values, "fraction": values / 7})
    sketches = merge_frames([frame.iloc[rows] for rows in np.array_split(np.arange(row_count), member_count)])
    assert sketches["id"].distinct_count == row_count
    for name in ("value", "fraction"):
        assert sketches[name].distinct_count == pytest.approx(frame[name].nunique(), rel=0.05)
    hashes = hash_values(np.arange(2 * row_count))
    is_known = hashes <= np.uint64(sketches["id"].max_hash)
    is_correct = sketches["id"].contains_hashes(hashes) == (np.arange(2 * row_count) < row_count)
    assert is_known.mean() > 0.99 and is_correct.mean() > 0.999
    sampled_rows = set(zip(sketches["id"].row_hashes, sketches["value"].row_hashes, strict=True))
    assert len(sampled_rows) == min(row_count, 256)
    assert sampled_rows <= set(zip(hash_values(frame["id"]), hash_values(values), strict=True))
