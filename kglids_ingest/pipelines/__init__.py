"""Analyzes notebooks and scripts statically, and describes their column lineage as a LiDS pipeline graph."""

from kglids_ingest.pipelines.analyzer import ANALYZER_VERSION, PipelineAnalysis, analyze_pipeline, is_pipeline_file
from kglids_ingest.pipelines.kaggle import get_metadata_paths
from kglids_ingest.pipelines.rdf_writer import build_library_triples
from kglids_ingest.pipelines.table_index import IndexedTable, TableIndex, get_table_key

__all__ = [
    "ANALYZER_VERSION",
    "IndexedTable",
    "PipelineAnalysis",
    "TableIndex",
    "analyze_pipeline",
    "build_library_triples",
    "get_metadata_paths",
    "get_table_key",
    "is_pipeline_file",
]
