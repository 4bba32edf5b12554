"""Writes a pipeline's lineage, and the tree of the libraries that pipelines call, as LiDS triples."""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import pairwise

from kglids_ingest.operations import KIND_CLASSES, Operation
from kglids_ingest.pipelines.library import IDIOMS, get_short_name, index_operations
from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT, ColumnOrigin, PipelineLineage, Statement
from kglids_ingest.pipelines.redaction.detection import is_secret_name
from kglids_ingest.pipelines.redaction.masking import MASK
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer, format_term


class PipelineWriter:
    def __init__(self, iri: Iri, lineage: PipelineLineage, operations: Mapping[str, Operation]) -> None:
        self.triples = TripleBuffer()
        self.calls: set[tuple[str, str]] = set()
        self._iri, self._lineage, self._operations = iri, lineage, operations
        self._seen_modules: set[str] = set()
        self._parameters: dict[tuple[Statement, str], list[Iri]] = {}
        statements = (statement for statement in lineage.statements if not statement.is_omitted)
        self._nodes = {statement: Iri(f"{iri}/s{number}") for number, statement in enumerate(statements, 1)}
        self._get_column_iri = cache(lambda origin: Iri(origin.table) / origin.column)

    def write(self, metadata: Mapping[str, object]) -> None:
        self.triples.add(self._iri, "kglids:Pipeline", metadata)
        for use in self._lineage.uses:
            use.statement.columns.add(use.origin)
        for statement, node in self._nodes.items():
            self._write_statement(statement, node)
        for node, next_node in pairwise(self._nodes.values()):
            self.triples.lines.append(f"<{node}> pipeline:hasNextStatement <{next_node}> .")
        tables = sorted(map(Iri, self._lineage.tables))
        self.triples.add(self._iri, "", {"farm:hasStatementCount": len(self._nodes), "farm:usesTable": tables})
        self._write_estimators()
        self._write_uses()
        self._write_roles()
        for (statement, kind), reason in self._lineage.fit_leaks.items():
            self._write_leak(statement, kind, reason, set())
        for origin, (statement, reason) in self._lineage.roles.target_leaks.items():
            self._write_leak(statement, "target_in_features", reason, {origin})

    def _get_column_iris(self, origins: set[ColumnOrigin]) -> list[Iri]:
        return [self._get_column_iri(origin) for origin in sorted(origins) if origin.is_indexed]

    def _register_callee(self, name: str, is_called: bool = True) -> Iri:
        self.calls.add((name, _get_library_kind(name, is_called)))
        return _get_library_iri(name)

    def _write_statement(self, statement: Statement, node: Iri) -> None:
        # Most of the graph is written here, so the triples are formatted directly, without `TripleBuffer.add`.
        properties = [
            "a kglids:Statement",
            f"kglids:isPartOf <{self._iri}>",
            f"farm:inCell {statement.cell}",
            f"farm:atLine {statement.line}",
            f"pipeline:hasText {format_term(statement.text)}",
        ]
        lines = self.triples.lines
        if statement.control_flows:
            properties += (f"pipeline:inControlFlow <{RESOURCE}/{flow}>" for flow in statement.control_flows)
        if statement.tables:
            properties += (f"pipeline:readsTable <{table}>" for table in sorted(statement.tables))
        if statement.columns:
            properties += (f"pipeline:readsColumn <{column}>" for column in self._get_column_iris(statement.columns))
        # A library that is used without an import is attributed to the statement that first calls it.
        modules = {name.partition(".")[0] for name in statement.calls} - self._seen_modules
        for name in statement.imports:
            modules |= {name, name.partition(".")[0]}
        self._seen_modules |= modules
        for name in sorted(statement.calls | modules):
            callee = self._register_callee(name, name not in modules)
            properties.append(f"pipeline:calls{_get_library_kind(name, name not in modules)} <{callee}>")
        if statement.inputs:
            sources = sorted(self._nodes[source] for source in statement.inputs if source in self._nodes)
            lines += (f"<{source}> pipeline:hasDataFlowTo <{node}> ." for source in sources if source != node)
        for number, ((call, name), values) in enumerate(statement.arguments.items(), 1):
            if texts := self._format_values(name, values):
                parameter = Iri(f"{node}/p{number}")
                properties.append(f"pipeline:hasParameter <{parameter}>")
                lines.append(f"<{parameter}> schema:name {format_term(name)} .")
                lines.append(f"<{parameter}> farm:isParameterOf <{_get_library_iri(call)}> .")
                lines += (f"<{parameter}> pipeline:withParameterValue {format_term(text)} ." for text in texts)
                self._parameters.setdefault((statement, call), []).append(parameter)
        lines += [f"<{node}> {predicate_object} ." for predicate_object in properties]

    def _format_values(self, parameter: str, values: list[object]) -> list[str]:
        # A secret that the code computes, as by concatenation, is in no literal that the masker could know.
        if any(isinstance(value, str) and value for value in values) and is_secret_name(parameter):
            return [MASK]
        return sorted({text for text in map(self._format_value, values) if UNKNOWN_TEXT not in text})

    def _format_value(self, value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._format_value, value))}]"
        if isinstance(value, str):
            return self._lineage.masker.mask_string(value).encode(errors="replace").decode()
        return self._lineage.masker.mask_number(str(value))

    def _write_estimators(self) -> None:
        for statement, node in self._nodes.items():
            for name, sources in sorted(statement.estimators.items()):
                parameters = sorted(*self._parameters.get((source, name), ()) for source in sources)
                properties = {"farm:trains": self._register_callee(name), "farm:hasHyperparameter": parameters}
                self.triples.add(node, "", properties)

    def _write_uses(self) -> None:
        calls: dict[tuple[Iri, str, ColumnOrigin], set[str | None]] = {}
        for use in self._lineage.uses:
            if use.statement in self._nodes:
                calls.setdefault((self._nodes[use.statement], use.operation, use.origin), set()).add(use.call)
        for number, ((node, operation, origin), names) in enumerate(sorted(calls.items()), 1):
            properties = {
                "farm:inStatement": node,
                "farm:inPipeline": self._iri,
                "farm:usesOperation": self._operations[operation].iri,
                "farm:onColumn": self._get_column_iri(origin),
                "farm:throughCall": [self._register_callee(name) for name in sorted(filter(None, names))],
            }
            self.triples.add(Iri(f"{self._iri}/use{number}"), "farm:OperationUse", properties)

    def _write_roles(self) -> None:
        lineage, roles = self._lineage, self._lineage.roles
        targets = roles.targets or lineage.training_roles.targets or lineage.split_roles.targets
        tables = roles.feature_tables if roles.is_complete else set()
        columns = {ColumnOrigin(table, name) for table in tables for name in lineage.tables[table].column_names}
        properties = {
            "pipeline:hasTarget": self._get_column_iris(targets),
            "pipeline:hasSelectedFeature": self._get_column_iris(roles.selected),
            "pipeline:hasNotSelectedFeature": self._get_column_iris(columns - roles.possibly_used - targets),
        }
        self.triples.add(self._iri, "", properties)

    def _write_leak(self, statement: Statement, kind: str, reason: str, origins: set[ColumnOrigin]) -> None:
        if node := self._nodes.get(statement):
            properties = {
                "farm:inStatement": node,
                "farm:inPipeline": self._iri,
                "farm:hasLeakKind": kind,
                "farm:hasLeakReason": reason,
                "farm:onColumn": self._get_column_iris(origins),
            }
            self.triples.add(node / kind, "farm:Leak", properties)


@lru_cache(maxsize=8192)
def _get_library_iri(name: str) -> Iri:
    return (RESOURCE / "library").join_path(name.replace(".", "/"))


@lru_cache(maxsize=8192)
def _get_library_kind(name: str, is_called: bool = True) -> str:
    """Return Library, Package, Class or Function by Python's naming convention, without importing `name`."""
    if "." not in name:
        return "Library"
    if name.rpartition(".")[2][:1].isupper():
        return "Class"
    return "Function" if is_called else "Package"


def build_library_triples(calls: Iterable[tuple[str, str]], operations: Iterable[Operation]) -> TripleBuffer:
    """Build the library tree of `calls`, pairs of dotted name and kind, and a node for each of `operations`."""
    triples, operations = TripleBuffer(), tuple(operations)
    # "Function" sorts before "Package", so it takes precedence for a name that is used as both.
    kinds = dict(sorted(calls, reverse=True))
    for operation in operations:
        kinds |= {call: _get_library_kind(call) for call in operation.calls}
        properties: dict[str, object] = {
            "schema:name": operation.name,
            "farm:hasKind": operation.kind,
            "farm:hasGroup": operation.group,
            "farm:hasStep": operation.step,
            "farm:hasSpelling": operation.calls,
        }
        triples.add(operation.iri, "farm:Operation", properties)
    for name in list(kinds):
        while name := name.rpartition(".")[0]:
            kinds.setdefault(name, _get_library_kind(name, is_called=False))
    operations_by_call = index_operations(operations)
    for name, kind in sorted(kinds.items()):
        parent, _, label = name.rpartition(".")
        performed = operations_by_call.get(get_short_name(name)) if kind in ("Class", "Function") else None
        properties = {
            "schema:name": name,
            "rdfs:label": label,
            "kglids:isPartOf": _get_library_iri(parent) if parent else None,
            "farm:performs": performed and performed.iri,
        }
        operation_class = KIND_CLASSES.get(performed.kind if performed else IDIOMS.get(name, ""), "")
        triples.add(_get_library_iri(name), f"kglids:{kind} {operation_class}", properties)
    return triples
