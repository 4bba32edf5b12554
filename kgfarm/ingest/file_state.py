"""The state of each file at its last ingest, stored in the graph so that an unchanged file is not parsed again."""

from dataclasses import dataclass, field

from kgfarm.graph import Graph
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import is_table_file
from kglids_ingest.tasks import Source


@dataclass
class FileState:
    """`fingerprint` hashes every input of the file's triples. `TaskResult` documents the next two fields."""

    fingerprint: str = ""
    header_hash: str | None = None
    dependencies: frozenset[str] = frozenset()
    skip_reason: str | None = None
    graphs: list[Iri] = field(default_factory=list)

    def is_table(self, path: str) -> bool:
        return self.header_hash is not None or is_table_file(path)

    def to_properties(self, source: Source, path: str) -> dict[str, object]:
        return {
            "farm:inSource": source.make_iri(),
            "farm:hasPath": path,
            "farm:hasFingerprint": self.fingerprint,
            "farm:hasSkipReason": self.skip_reason,
            "farm:hasHeaderHash": self.header_hash,
            "farm:looksFor": self.dependencies,
        }


def read_file_states(graph: Graph, source: Source) -> dict[str, FileState]:
    rows = graph.select_rows("files", source=source.make_iri())
    states = {row.path: FileState(row.fingerprint, row.header, skip_reason=row.reason) for row in rows}
    for row in graph.select_rows("file_links", source=source.make_iri()):
        state = states.setdefault(row.path, FileState())
        if row.graph:
            state.graphs.append(row.graph)
        else:
            state.dependencies |= {row.wanted}
    return states
