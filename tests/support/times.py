from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.store import get_table_times


def get_times(farm, table):
    catalog = Catalog.from_graph(farm.workspace, farm.workspace.read())
    return get_table_times(catalog, catalog.tables.find(table).iri)
