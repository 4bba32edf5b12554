"""An index from the values of a key column to its rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.tables.types.arrow import TEXT, ArrowColumn


class KeyIndex:
    """Indexes a column of integers or text."""

    def __init__(self, column: ArrowColumn) -> None:
        table = pa.table({"key": column, "row": pa.arange(0, len(column))})
        groups = table.group_by("key", use_threads=False).aggregate([("row", "list")])
        self._keys, self._rows = format_keys(groups["key"].combine_chunks()), groups["row_list"].combine_chunks()

    def find_rows(self, keys: pa.Array) -> np.ndarray:
        """Return the indices of the rows that have one of `keys`, which `format_keys` returned, in no order."""
        return self._rows.filter(pc.is_in(self._keys, keys, skip_nulls=True)).flatten().to_numpy()


def format_keys(keys: pa.Array) -> pa.Array | None:
    """Return `keys` as text that is equal at least where the query's keys are. None unless they are whole or text."""
    if keys.type == TEXT:
        return pc.replace_substring_regex(pc.utf8_trim_whitespace(keys), r"\.0+$", "")
    if pa.types.is_timestamp(keys.type):
        return None
    try:
        return keys.cast(pa.int64()).cast(TEXT)
    except pa.ArrowInvalid:
        return None
