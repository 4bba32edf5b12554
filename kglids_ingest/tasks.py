"""The tasks that ingest workers run. Each converts one file or table to the named graphs that describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from kglids_ingest.filesystem import get_path_name
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.operations import Operation
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer
lazy from kglids_ingest.pipelines import TableIndex, analyze_pipeline
lazy from kglids_ingest.sources.rdf_writer import add_declared_schema
lazy from kglids_ingest.sources.registry import open_source, split_table_path
lazy from kglids_ingest.tables import build_table_triples
lazy from kglids_ingest.tables.sketch import serialize_sketches


def get_parent_directory(path: str) -> str:
    return path.rpartition("/")[0]


@dataclass(frozen=True)
class Source:
    """An ingested directory or database server. Its `id` never changes, so its IRIs stay valid when `root` moves."""

    id: str
    name: str
    root: Path

    def make_iri(self, kind: str = "source", path: str = "") -> Iri:
        return (RESOURCE / kind / self.id).join_path(path)

    def make_dataset_iri(self, file_path: str) -> Iri:
        return self.make_iri("dataset", get_parent_directory(file_path))


@dataclass(frozen=True)
class FileTask:
    path: str
    content_hash: str
    fingerprint: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class TaskResult:
    graphs: dict[Iri, TripleBuffer] = field(default_factory=dict)
    notes: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of a table's or pipeline's name and a note on what was inferred or omitted."""
    sketches: dict[str, bytes] = field(default_factory=dict)
    header_hash: str | None = None
    """A hash of a table file's sheet and column names."""
    dependencies: frozenset[str] = frozenset()
    """The lookup keys of the files that a pipeline searches for, and `/path` for each table file that it reads."""
    calls: frozenset[tuple[str, str]] = frozenset()


def _describe_origin(name: str, source: Source, task: FileTask, dataset: Iri | None) -> dict[str, object]:
    """Return the properties that name a table or a pipeline, and link it to its file, `dataset` and `source`."""
    return {
        "schema:name": name,
        "rdfs:label": PurePosixPath(name).stem,
        "data:hasFilePath": task.path,
        "kglids:isPartOf": dataset,
        "farm:inSource": source.make_iri(),
        "farm:hasContentHash": task.content_hash,
        "prov:wasDerivedFrom": source.make_iri("file", task.path),
    }


def process_table(source: Source, task: FileTask) -> TaskResult:
    location, table_name = split_table_path(source.root, task.path)
    with open_source(source.root, location) as data_source:
        schema = data_source.get_declared_schema(table_name)
        profiles = data_source.profile_table(table_name, task.settings)
    headers = [(profile.sheet, [column.name for column in profile.columns]) for profile in profiles]
    result = TaskResult(header_hash=make_fingerprint(headers))
    for profile in profiles:
        name = task.path if profile.sheet is None else f"{task.path}/{profile.sheet}"
        table = source.make_iri("table", name)
        fingerprint = make_fingerprint(task.fingerprint, profile.sheet)
        triples = result.graphs[table] = build_table_triples(profile, table)
        triples.add(table, "", {"farm:hasFingerprint": fingerprint, "farm:hasSheet": profile.sheet})
        add_declared_schema(triples, table, profile, schema, source.make_iri("table", location))
        name = name or get_path_name(source.root)
        triples.add(table, "prov:Entity", _describe_origin(name, source, task, source.make_dataset_iri(task.path)))
        result.sketches[fingerprint] = serialize_sketches(profile)
        result.notes += [(name, note) for note in profile.guesses]
    return result


def process_pipeline_file(context: tuple[Source, TableIndex, Mapping[str, Operation]], task: FileTask) -> TaskResult:
    source, table_index, operations = context
    pipeline = source.make_iri("pipeline", task.path)
    analysis = analyze_pipeline(source.root, task.path, pipeline, table_index, operations)
    dataset = source.make_dataset_iri(analysis.tables[0].path) if analysis.tables else None
    analysis.triples.add(pipeline, "prov:Entity", _describe_origin(task.path, source, task, dataset))
    notes = [(task.path, note) for note in analysis.notes]
    return TaskResult({pipeline: analysis.triples}, notes, dependencies=analysis.dependencies, calls=analysis.calls)
