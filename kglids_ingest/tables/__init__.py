"""Reads table files, infers the types of their columns, and profiles them."""

from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION
from kglids_ingest.tables.readers.formats import is_table_file
from kglids_ingest.tables.types.logical_types import LogicalType
lazy from kglids_ingest.tables.loading import load_table, profile_file
lazy from kglids_ingest.tables.profiling.dataframe import profile_frame, type_frame
lazy from kglids_ingest.tables.profiling.profile import ColumnProfile, TableProfile
lazy from kglids_ingest.tables.rdf_writer import build_table_triples

__all__ = [
    "READER_VERSION",
    "ColumnProfile",
    "LogicalType",
    "TableProfile",
    "build_table_triples",
    "is_table_file",
    "load_table",
    "profile_file",
    "profile_frame",
    "type_frame",
]

READER_VERSION = f"5+{COLR_VERSION}+{NUMTAB_VERSION}"
"""Changes whenever stored profiles, sketches or embeddings must be recomputed."""
