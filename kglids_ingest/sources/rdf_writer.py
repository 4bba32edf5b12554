"""Converts a table's declared keys and comments to RDF triples."""

import json

from kglids_ingest.rdf import Iri, TripleBuffer
from kglids_ingest.sources.base import DeclaredSchema
from kglids_ingest.tables import TableProfile


def add_declared_schema(
    triples: TripleBuffer, table: Iri, profile: TableProfile, schema: DeclaredSchema, database: Iri
) -> None:
    """Add `schema` to the `triples` of `table`. The IRI of each parent table is its name below `database`."""
    foreign_keys = [
        {"columns": key.columns, "table": database.join_path(key.table), "referenced_columns": key.referenced_columns}
        for key in schema.foreign_keys
    ]
    properties = {
        "dcterms:description": schema.description or None,
        "farm:hasPrimaryKeyColumn": [table / name for name in schema.primary_key],
        "farm:declaresForeignKeys": json.dumps(foreign_keys) if foreign_keys else None,
    }
    triples.add(table, "", properties)
    for column in profile.columns:
        if description := schema.column_descriptions.get(column.name):
            triples.add(table / column.name, "", {"dcterms:description": description})
