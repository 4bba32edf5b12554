import pandas as pd

from kgfarm.catalog.keys.profiles import make_frame_table
from kglids_ingest.tables import ColumnProfile, LogicalType


def test_catalog_column_is_a_column_profile_compared_by_identity():
    frame = pd.DataFrame({"amount": [1.5, 2.5, None], "order_id": [1, 2, 3]})
    table = make_frame_table(frame)
    column, equal_column = table["order_id"], make_frame_table(frame)["order_id"]
    assert isinstance(column, ColumnProfile)
    assert (column.type, column.row_count, column.min, column.max) == (LogicalType.INT, 3, 1, 3)
    assert column.table is table and column.position == 1 and column.can_be_primary_key
    assert len(column.sketch.hashes) == 3
    assert column != equal_column and len({column, equal_column, table["order_id"]}) == 2
