"""The exact range and sum of each numeric or date column, from the stored profiles."""

from typing import NamedTuple

import numpy as np

from kgfarm.catalog.groups.model import get_members
from kgfarm.catalog.keys.profiles import Catalog
from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY
from kglids_ingest.rdf import Iri


class ColumnStatistics(NamedTuple):
    """Dates are in days since 1970, and have no `total`. What is unknown is NaN."""

    min: float
    max: float
    total: float


def read_statistics(catalog: Catalog, table: Iri) -> dict[str, ColumnStatistics]:
    members, totals = [member.iri for member in get_members(catalog.tables[table])], dict[str, float]()
    for member, name, mean in catalog.graph.select_rows("column_means", table=members):
        column = catalog[member][name]
        totals[name] = totals.get(name, 0) + mean * (column.row_count - column.null_count)
    statistics = {}
    for name, *bounds in catalog.get_store(table).get_fields(table, "name", "lower", "upper"):
        lower, upper = np.array(bounds, float) / (MICROSECONDS_PER_DAY if catalog[table][name].is_date else 1)
        statistics[name] = ColumnStatistics(lower, upper, totals.get(name, np.nan))
    return statistics
