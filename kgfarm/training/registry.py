"""Stores each model's record in its own named graph, and tracks which version of each model is active."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from kgfarm.graph import Graph, GraphWriter, cache_per_revision
from kgfarm.graph.named_queries import load_named_query
from kgfarm.training.artifacts import Artifact
from kgfarm.training.encoders import read_encoder_fields
from kgfarm.training.pretrained_graph import PRETRAINED_DIRECTORY, load_in_memory_graph, serialize_graphs
from kgfarm.utils.atomic_io import write_atomically
from kgfarm.workspace import Workspace
from kglids_ingest.errors import make_unknown_name_error
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer

_ENCODER_QUERY = "encoder_data"


@dataclass(frozen=True)
class ModelRecord:
    """A model's metadata. The field names are the keys of `starter/*.json` and the variables of the query `models`."""

    name: str
    kind: str
    query: str
    query_version: int
    query_hash: str
    rows: int
    rows_hash: str
    metrics: dict[str, float]
    """Measured on held-out data. The first is the main metric."""
    method: str = ""
    encoder: str | None = None
    """The version of the encoder whose embeddings it reads."""
    artifact: str = ""
    version: int = 0
    """0 for a pretrained model. A workspace's versions start at 1."""
    parent: Iri | None = None
    active: bool = field(default=True, compare=False)
    sources: Sequence[str] = field(default=(), compare=False)
    """The sources of an encoder's training tables. It is trained on cell values, which no graph contains."""

    @classmethod
    def from_training_rows(
        cls, name: str, kind: str, query: str, rows: Sequence[Sequence[Any]], metrics: dict[str, float], **fields: Any
    ) -> ModelRecord:
        """Return the record of a model that was trained on `rows` of the named `query`."""
        named_query = load_named_query(query)
        rows_hash = make_fingerprint(sorted(make_fingerprint(*row) for row in rows))
        metrics = {metric: float(value) for metric, value in metrics.items()}
        return cls(name, kind, query, named_query.version, named_query.hash, len(rows), rows_hash, metrics, **fields)

    @property
    def iri(self) -> Iri:
        return RESOURCE / "model" / self.name / self.version

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def is_pretrained(self) -> bool:
        return self.version == 0

    def is_reusable_for(self, other: ModelRecord, workspace: Workspace) -> bool:
        """Return whether this model has an artifact and the training inputs of `other`. Training is deterministic."""
        get_inputs = attrgetter("name", "query_hash", "rows_hash", "encoder")
        return get_inputs(self) == get_inputs(other) and self.get_artifact_path(workspace).exists()

    def get_artifact_path(self, workspace: Workspace | None) -> Path:
        directory = PRETRAINED_DIRECTORY if self.is_pretrained or workspace is None else workspace.model_directory
        # An imported graph is untrusted, so any directory in `artifact` is ignored.
        return directory / Path(self.artifact).name

    def to_triples(self) -> TripleBuffer:
        triples, training_set = TripleBuffer(), self.iri / "training-set"
        properties = {
            "schema:name": self.name,
            "rdfs:label": self.label,
            "farm:hasModelKind": self.kind,
            "farm:hasModelVersion": self.version,
            "farm:hasMethod": self.method,
            "farm:readsEncoderVersion": self.encoder,
            "farm:hasArtifact": self.artifact,
            "farm:trainedOn": training_set,
            "prov:wasDerivedFrom": training_set,
            "prov:wasRevisionOf": self.parent,
            "farm:hasMainMetric": next(iter(self.metrics), None),
            "farm:hasEvaluation": [self.iri / "evaluation" / metric for metric in self.metrics],
        }
        triples.add(self.iri, "farm:Model mls:Model prov:Entity", properties)
        properties = {
            "farm:hasQueryName": self.query,
            "farm:hasQueryVersion": self.query_version,
            "farm:hasQueryHash": self.query_hash,
            "farm:hasRowCount": self.rows,
            "farm:hasRowsHash": self.rows_hash,
            "farm:hasDataSource": self.sources,
        }
        triples.add(training_set, "farm:TrainingSet mls:Dataset prov:Entity", properties)
        for metric, value in self.metrics.items():
            properties = {"farm:hasMetricName": metric, "mls:hasValue": float(value)}
            triples.add(self.iri / "evaluation" / metric, "farm:Evaluation mls:ModelEvaluation", properties)
        return triples


@cache
def get_pretrained_models() -> dict[str, ModelRecord]:
    """Return the models that are bundled with the package, by name."""
    models = [ModelRecord(**json.loads(path.read_bytes())) for path in sorted(PRETRAINED_DIRECTORY.glob("*.json"))]
    query = load_named_query(_ENCODER_QUERY)
    for name, fields in read_encoder_fields().items():
        models.append(ModelRecord(name, "encoder", _ENCODER_QUERY, query.version, query.hash, **fields))
    return {model.name: model for model in models}


def save_pretrained_model(model: ModelRecord, artifact: Artifact, directory: Path) -> ModelRecord:
    model = replace(model, artifact=f"{model.name}.safetensors")
    artifact.save(directory / model.artifact)
    write_atomically(directory / f"{model.name}.json", f"{json.dumps(asdict(model), indent=2)}\n".encode())
    get_pretrained_models.cache_clear()
    return model


@cache_per_revision
def _read_stored_models(graph: Graph) -> list[ModelRecord]:
    models: dict[Iri, ModelRecord] = {}
    for row in sorted(graph.select_rows("models"), key=lambda row: (not row.main, row.metric or "")):
        fields = {name: value for name, value in row._asdict().items() if name in ModelRecord.__dataclass_fields__}
        fields["active"] = bool(row.active)
        model = models.setdefault(row.model, ModelRecord(**fields, metrics={}))
        if row.metric:
            model.metrics[row.metric] = float(row.value)
    return list(models.values())


def get_models(graph: Graph | None) -> list[ModelRecord]:
    """Return the pretrained models and those of the workspace, sorted by name and version."""
    # The graph's copy of the pretrained records may be from an earlier release.
    models = [model for model in _read_stored_models(graph) if not model.is_pretrained] if graph else []
    overridden_names = {model.name for model in models if model.active}
    models += [replace(model, active=name not in overridden_names) for name, model in get_pretrained_models().items()]
    return sorted(models, key=lambda model: (model.name, model.version))


def get_active_model(graph: Graph | None, name: str) -> ModelRecord | None:
    return next((model for model in get_models(graph) if model.name == name and model.active), None)


def find_model(graph: Graph | None, name: str) -> ModelRecord:
    """Return the model whose IRI or `name@version` label is `name`, or the active version of the model `name`."""
    models = get_models(graph)
    for model in models:
        if name in (model.iri, model.label) or (name == model.name and model.active):
            return model
    raise make_unknown_name_error("model", name, [model.label for model in models], "`kgfarm models` lists them.")


def store_model(
    workspace: Workspace, graph: GraphWriter, model: ModelRecord, artifact: Artifact, extra_triples: Iterable[str] = ()
) -> ModelRecord:
    """Store `model` as the next version, with `extra_triples` in its graph, and activate it if `model.active`."""
    publish_pretrained_models(graph)
    model = make_next_version(graph, model)
    artifact.save(workspace.model_directory / model.artifact)
    triples = model.to_triples()
    triples.lines += extra_triples
    graph.replace_graph(model.iri, triples)
    if model.active:
        activate_model(graph, model)
    return model


def make_next_version(graph: Graph, model: ModelRecord) -> ModelRecord:
    """Return `model` with the next version number, and the active version as its parent. Its `iri` is then final."""
    version = 1 + max((other.version for other in get_models(graph) if other.name == model.name), default=0)
    parent = get_active_model(graph, model.name)
    file_name = f"{make_fingerprint(model.name, version, model.rows_hash)}.safetensors"
    return replace(model, version=version, parent=parent.iri if parent else None, artifact=file_name)


def activate_model(graph: GraphWriter, model: ModelRecord) -> None:
    """Make `model` the only active version of its name. A pretrained model is active when no other version is."""
    triples = TripleBuffer()
    if not model.is_pretrained:
        triples.add(model.iri, "", {"farm:isActive": True})
    graph.replace_graph(RESOURCE / "active" / model.name, triples)


def publish_pretrained_models(graph: GraphWriter) -> None:
    """Synchronize the pretrained records in `graph` with those of this release."""
    stored_models = {model.iri: model for model in _read_stored_models(graph) if model.is_pretrained}
    for model in get_pretrained_models().values():
        if stored_models.pop(model.iri, None) != model:
            graph.replace_graph(model.iri, model.to_triples())
    for obsolete_iri in stored_models:
        graph.drop_graph(obsolete_iri)


def get_queryable_graph(graph: Graph) -> Graph:
    """Return the graph for a user's queries: `graph`, or only the pretrained records if nothing is written yet."""
    return _build_pretrained_records_graph() if graph.is_placeholder else graph


@cache
def _build_pretrained_records_graph() -> Graph:
    graphs = {model.iri: model.to_triples() for model in get_pretrained_models().values()}
    return load_in_memory_graph(serialize_graphs(graphs))
