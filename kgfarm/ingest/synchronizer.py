"""Synchronizes the triples of one source with its files."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from posixpath import basename
from typing import Any

from tqdm import tqdm

from kgfarm.catalog.changes import Changes
from kgfarm.catalog.tables import get_tables
from kgfarm.graph import GraphWriter
from kgfarm.ingest.derivation import mark_derivation_stale, preload_key_discovery
from kgfarm.ingest.file_state import FileState, read_file_states
from kgfarm.ingest.report import IngestReport
from kgfarm.ingest.scanner import ScanResult
from kgfarm.ingest.settings import SourceSettings, read_settings
from kgfarm.utils.executors import Executor, LocalExecutor
from kgfarm.workspace import Workspace
from kglids_ingest import pipelines
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.operations import BUILTIN_OPERATIONS, parse_operations
from kglids_ingest.rdf import TripleBuffer
from kglids_ingest.tables import READER_VERSION, is_table_file
from kglids_ingest.tasks import FileTask, Source, TaskResult, get_parent_directory, process_pipeline_file, process_table
lazy from kgfarm.catalog.column_store import get_column_store


@dataclass
class SourceSynchronizer:
    workspace: Workspace
    graph: GraphWriter
    changes: Changes
    source: Source
    scan: ScanResult
    executor: Executor = field(default_factory=LocalExecutor)
    report: IngestReport = field(default_factory=IngestReport)
    show_progress: bool = False

    def sync_files(self) -> None:
        self.states = read_file_states(self.graph, self.source)
        settings = read_settings(self.source.root, list(self.scan.hashes))
        errors = self.scan.unsupported | self.scan.errors | settings.errors
        self.report.skipped_rows += [(path or ".", reason) for path, reason in errors.items()]
        self.scan.errors |= {get_parent_directory(path): reason for path, reason in settings.errors.items()}
        table_hashes = {path: file_hash for path, file_hash in self.scan.hashes.items() if is_table_file(path)}
        table_hashes |= self.scan.table_hashes
        for path in filter(self.scan.covers_path, sorted(self.states.keys() - {*self.scan.hashes, *table_hashes})):
            self.report.removed += len(self.states[path].graphs)
            self._replace_file(path, None, TaskResult())
        self._sync_tables(table_hashes, settings)
        paths = sorted(filter(self.scan.covers_path, self.scan.hashes))
        self._sync_operations(settings)
        self._sync_pipelines(list(filter(pipelines.is_pipeline_file, paths)), settings)

    def _sync_tables(self, table_hashes: dict[str, str], settings: SourceSettings) -> None:
        paths, tasks = sorted(filter(self.scan.covers_path, table_hashes)), []
        for path in paths:
            content_hash, table_settings = table_hashes[path], settings.get_table_settings(path)
            fingerprint = make_fingerprint(content_hash, basename(path), table_settings, READER_VERSION)
            if self._check_outdated(path, fingerprint):
                tasks.append(FileTask(path, content_hash, fingerprint, table_settings))
        if not self.scan.scope:
            self.report.note_rows += settings.describe_unmatched_patterns(paths)
        with ThreadPoolExecutor(1) as background_thread:
            if tasks:  # Derivation will need these imports, which can load while the workers start.
                background_thread.submit(preload_key_discovery)
            for task, result, skip_reason in self._run_tasks(process_table, self.source, tasks, "tables"):
                for fingerprint, sketches in result.sketches.items():
                    self.workspace.write_sketches(fingerprint, sketches)
                state = FileState(task.fingerprint, result.header_hash, skip_reason=skip_reason)
                self._replace_file(task.path, state, result)
                self.report.tables += len(result.graphs)

    def _sync_operations(self, settings: SourceSettings) -> None:
        for path, entries in settings.operations.items():
            serialized = json.dumps(entries)
            if self._check_outdated(path, fingerprint := make_fingerprint(serialized)):
                self._replace_file(path, FileState(fingerprint), TaskResult(), {"farm:declaresOperations": serialized})

    def _sync_pipelines(self, paths: list[str], settings: SourceSettings) -> None:
        operations = BUILTIN_OPERATIONS | parse_operations({**entries for entries in settings.operations.values()})
        analyzer_fingerprint = make_fingerprint(pipelines.ANALYZER_VERSION, operations)
        scripts = sorted(path for path in {*self.states, *self.scan.hashes} if path.endswith(".py"))
        dependency_versions = self._get_dependency_versions(scripts)

        def fingerprint_pipeline(path: str, dependencies: frozenset[str]) -> str:
            file_hashes = [self.scan.hashes.get(file) for file in (path, *pipelines.get_metadata_paths(path))]
            versions = [dependency_versions.get(dependency) for dependency in sorted(dependencies)]
            return make_fingerprint(analyzer_fingerprint, file_hashes, versions)

        tasks = [
            FileTask(path, self.scan.hashes[path])
            for path in paths
            if self._check_outdated(path, fingerprint_pipeline(path, self.states.get(path, FileState()).dependencies))
        ]
        if not tasks:
            return
        context = (self.source, pipelines.TableIndex(self._iter_indexed_tables(), scripts), operations)
        for task, result, skip_reason in self._run_tasks(process_pipeline_file, context, tasks, "pipelines"):
            fingerprint = fingerprint_pipeline(task.path, result.dependencies)
            state = FileState(fingerprint, dependencies=result.dependencies, skip_reason=skip_reason)
            self._replace_file(task.path, state, result, {"farm:hasCalls": json.dumps(sorted(result.calls))})
            self.report.pipelines += len(result.graphs)

    def _get_dependency_versions(self, scripts: list[str]) -> dict[str, str]:
        """Return a fingerprint for each possible item of `TaskResult.dependencies`, which changes when its files do."""
        table_states = {path: state for path, state in self.states.items() if state.is_table(path)}
        file_versions = {path: state.header_hash or state.fingerprint for path, state in table_states.items()}
        file_versions |= {path: self.scan.hashes.get(path, "") for path in scripts}
        files_by_key: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for path, version in sorted(file_versions.items()):
            files_by_key[pipelines.get_table_key(path)].append((path, version))
        key_versions = {key: make_fingerprint(files) for key, files in files_by_key.items()}
        return key_versions | {f"/{path}": state.fingerprint for path, state in table_states.items()}

    def _iter_indexed_tables(self) -> Iterator[pipelines.IndexedTable]:
        column_store = get_column_store(self.workspace, self.graph)
        for table in get_tables(self.graph):
            if table.source.id == self.source.id:
                columns = tuple(column_store.get_profiles(table.iri))
                yield pipelines.IndexedTable(table.iri, table.file, table.sheet, table.layout, columns, table.row_count)

    def _check_outdated(self, path: str, fingerprint: str) -> bool:
        """Return whether `path` must be read. If not, report it as unchanged, or as skipped for the stored reason."""
        state = self.states.get(path)
        if state is None or state.fingerprint != fingerprint:
            return True
        self.report.unchanged += len(state.graphs)
        if state.skip_reason:
            self.report.skipped_rows.append((path, state.skip_reason))
        return False

    def _run_tasks(
        self, function: Callable[[Any, FileTask], TaskResult], context: object, tasks: list[FileTask], label: str
    ) -> Iterator[tuple[FileTask, TaskResult, str | None]]:
        """Yield each task with its result and skip reason. A transient failure is only reported, and retried later."""
        results = self.executor.map(function, context, tasks)
        title = f"{self.source.name}: {label}"
        for task, result in tqdm(results, title, len(tasks), unit="file", delay=0.5, disable=not self.show_progress):
            if isinstance(result, TaskResult):
                self.report.note_rows += result.notes
                yield task, result, None
            else:
                self.report.skipped_rows.append((task.path, result.reason))
                # A database or a directory can fail for a reason that its fingerprint does not cover, such as a lock.
                if result.is_permanent and task.path not in self.scan.table_hashes:
                    yield task, TaskResult(), result.reason

    def _replace_file(
        self, path: str, state: FileState | None, result: TaskResult, extra_properties: dict[str, str] | None = None
    ) -> None:
        """Replace the graphs and the state of `path`, or delete them if `state` is None, and update `changes`."""
        if not self.changes.has_writes:
            self.changes.has_writes = True
            mark_derivation_stale(self.graph)
        old_state = self.states.pop(path, FileState())
        for graph_iri in old_state.graphs - result.graphs.keys():
            self.graph.drop_graph(graph_iri)
        changed_graphs = [iri for iri, triples in result.graphs.items() if self.graph.replace_graph(iri, triples)]
        # The state is written last, so that the next ingest repeats an interrupted write.
        file_iri = self.source.make_iri("file", path)
        if state is None:
            self.graph.drop_graph(file_iri)
        else:
            self.states[path] = replace(state, graphs=list(result.graphs))
            triples = TripleBuffer()
            triples.add(file_iri, "farm:File prov:Entity", state.to_properties(self.source, path))
            triples.add(file_iri, "", extra_properties)
            self.graph.replace_graph(file_iri, triples)

        if (state or old_state).is_table(path):
            self.changes.tables |= {*old_state.graphs, *result.graphs}
            self.changes.datasets.add(self.source.make_dataset_iri(path))
        elif changed_graphs or not result.graphs:
            self.changes.library_changed = True
            for dependency in old_state.dependencies | result.dependencies:
                if dependency.startswith("/"):
                    self.changes.pipeline_datasets.add(self.source.make_dataset_iri(dependency))
