"""Converts a table profile to RDF triples."""

from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.serialization import encode_vector
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION
from kglids_ingest.identifiers import make_label
from kglids_ingest.rdf import Iri, TripleBuffer
from kglids_ingest.tables.profiling.profile import TableProfile
from kglids_ingest.tables.types.logical_types import LogicalType


def build_table_triples(profile: TableProfile, table: Iri) -> TripleBuffer:
    """Return the triples of `table` and its columns. They contain numeric and date statistics, but no cell text."""
    triples = TripleBuffer()
    embedding = None if profile.embedding is None else encode_vector(profile.embedding)
    properties: dict[str, object] = {
        "data:hasTotalValueCount": profile.row_count,
        "farm:hasColumnCount": len(profile.columns),
        "farm:hasLayout": profile.layout or None,
        "farm:hasReadingNote": profile.guesses,
        "farm:hasValueHash": profile.value_hash or None,
        "data:hasEmbedding": embedding,
        "farm:hasEncoderVersion": embedding and NUMTAB_VERSION,
    }
    triples.add(table, "kglids:Table csvw:Table", properties)
    for index, column in enumerate(profile.columns):
        lower_quartile, median, upper_quartile = column.quartiles or (None, None, None)
        embedding = None if column.embedding is None else encode_vector(column.embedding)
        properties = {
            "kglids:isPartOf": table,
            "schema:name": column.name,
            "rdfs:label": make_label(column.name),
            "farm:hasPosition": index,
            "data:hasDataType": column.type,
            "data:hasTotalValueCount": column.row_count,
            "data:hasMissingValueCount": column.null_count,
            "data:hasDistinctValueCount": column.distinct_count,
            "data:hasMinValue": column.min,
            "data:hasMaxValue": column.max,
            "data:hasMedianValue": median,
            "data:hasTrueRatio": column.true_ratio,
            "farm:isIdentifier": column.is_identifier,
            "farm:isCategorical": column.is_categorical,
            "farm:hasLowerQuartile": lower_quartile,
            "farm:hasUpperQuartile": upper_quartile,
            "farm:hasMeanValue": column.mean,
            "farm:hasStandardDeviation": column.std,
            "farm:hasSkewness": column.skewness,
            "farm:hasInfiniteValueCount": column.infinite_count if column.type == LogicalType.FLOAT else None,
            "farm:hasMeanLength": column.mean_length,
            "data:hasEmbedding": embedding,
            "farm:hasEncoderVersion": embedding and COLR_VERSION,
        }
        triples.add(table / column.name, "kglids:Column csvw:Column", properties)
    return triples
