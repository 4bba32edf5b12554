"""What an ingest changed, which determines the derived graphs to recompute."""

from dataclasses import dataclass, field

from kglids_ingest.rdf import RESOURCE, Iri

DERIVED_GRAPH = RESOURCE / "derived"


@dataclass
class Changes:
    tables: set[Iri] = field(default_factory=set)
    """The tables that were added, changed or removed."""
    datasets: set[Iri] = field(default_factory=set)
    """The datasets of those tables, including removed datasets."""
    library_changed: bool = False
    """Whether a pipeline or a declared operation changed."""
    pipeline_datasets: set[Iri] = field(default_factory=set)
    """The datasets that the changed pipelines read, before or after the change."""
    has_writes: bool = False
    """Whether any file's triples were written."""


def get_derived_graph(kind: str, subject: Iri) -> Iri:
    """Return the IRI of the named graph for the derived triples of one `kind` about a dataset or a table."""
    return Iri(DERIVED_GRAPH / kind + subject.removeprefix(RESOURCE))
