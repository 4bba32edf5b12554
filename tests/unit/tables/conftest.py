import pytest

from kglids_ingest.tables import load_table, profile_file
from kglids_ingest.tables.readers import base, csv_parser


@pytest.fixture
def profile_and_load(tmp_path):
    """A function that writes `content` to `file_name`, unless it is None, and returns the profile and the frame."""

    def profile_and_load(content, file_name="table.csv", **settings):
        path = tmp_path / file_name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (profile,) = profile_file(path, settings)
        frame = load_table(path, profile.layout)
        assert frame.shape == (profile.row_count, len(profile.columns))
        assert frame.isna().sum().tolist() == [column.null_count for column in profile.columns]
        return profile, frame

    return profile_and_load


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a file of a few hundred kilobytes stream in many chunks."""
    monkeypatch.setattr(base, "CHUNK_BYTES", 1 << 15)
    monkeypatch.setattr(csv_parser, "_BLOCK_BYTES", 1 << 12)
