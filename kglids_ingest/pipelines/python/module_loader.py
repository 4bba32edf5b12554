"""Interprets a whole program: its top level, the modules that it imports from its source, and its entry points."""

import ast
import posixpath
import sys
from collections.abc import Mapping
from functools import partial

from kglids_ingest.errors import KGFarmError
from kglids_ingest.filesystem import ensure_local_copy
from kglids_ingest.operations import Operation
from kglids_ingest.pipelines.library import ALIASES, ESTIMATORS, FUNCTIONS
from kglids_ingest.pipelines.lineage import CodeCell, PipelineLineage
from kglids_ingest.pipelines.python.abstract_objects import LibraryRef, Scope, UserClass, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value
from kglids_ingest.pipelines.python.interpreter import StatementInterpreter
from kglids_ingest.pipelines.python.notebook_reader import read_cells
from kglids_ingest.pipelines.python.parser import IMPORTED_CELL, ParsedProgram, parse_cells
from kglids_ingest.pipelines.python.state import AnalysisState
from kglids_ingest.pipelines.table_resolver import TableResolver

MAX_MODULES = 20
_LIBRARIES = {name.partition(".")[0] for name in (*FUNCTIONS, *ESTIMATORS, *ALIASES.values(), *sys.stdlib_module_names)}
"""A file in the source does not shadow these."""


class ProgramInterpreter(StatementInterpreter):
    def __init__(self, program: ParsedProgram, resolver: TableResolver, operations: Mapping[str, Operation]) -> None:
        super().__init__(program, AnalysisState(program.lineage, resolver, operations))
        self._libraries = _LIBRARIES | {name.partition(".")[0] for name in self.state.operations_by_call}
        self._modules: dict[str, UserClass] = {}
        self._current_path = resolver.path

    def interpret_program(self) -> PipelineLineage:
        state, lineage, global_scope = self.state, self.state.lineage, self.scope
        for statement in self.program.top_level:
            self.interpret_top_level(statement)
        if not state.has_read_file and any(word in state.resolver.code for word in ("read_", "loadtxt", "genfromtxt")):
            for name, value in list(global_scope.values.items()):
                if writer := global_scope.last_writers.get(name):
                    self.interpret_top_level(writer, partial(self._call_entry_points, value))
        # Functions that are never called and branches that are never taken still have calls and data flow.
        state.is_reachable = False
        scopes = dict[object, Scope]()
        for statement in lineage.statements:
            if not statement.is_visited:
                self.scope = scopes.setdefault((statement.cell, statement.enclosing_function), Scope(global_scope))
                for name in statement.enclosing_function[1]:
                    self.scope.values.setdefault(name, UNKNOWN)
                self.interpret_top_level(statement)
        # Functions and their scope form reference cycles, which would keep the whole tree alive.
        global_scope.values.clear()
        lineage.modules += self._modules
        for cell, line in self.aborted_lines:
            lineage.notes.append(f"cell {cell}, line {line} is too complex to analyze completely")
        return lineage

    def _call_entry_points(self, value: Value) -> None:
        """Call `value`, or its methods, if no argument is required, as a test runner or a web framework would."""
        if self._is_entry_point(value):
            self.state.commit_uses(self.call_function(value, [], {}))
        elif isinstance(value, UserClass) and value not in self._modules.values():
            members = value.create_instance().attributes
            constructor = members.get("__init__")
            if not isinstance(constructor, UserFunction) or self._is_entry_point(constructor):
                for name in sorted(members, key=lambda name: not name.startswith(("__init__", "setUp"))):
                    if isinstance(members[name], UserFunction):
                        self._call_entry_points(members[name])

    def _is_entry_point(self, value: Value) -> bool:
        return isinstance(value, UserFunction) and value.node not in self.called_nodes and not value.requires_arguments

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.state.statement.imports.add(alias.name)
            package, *submodules = alias.name.split(".")
            value: Value = self._import_module(alias.name)
            if value is None:
                value = LibraryRef(alias.name if alias.asname else package)
            elif not alias.asname:
                for name in reversed(submodules):
                    value = UserClass({name: value})
            self.scope.values[alias.asname or package] = value

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module_name = node.module or ""
        if not node.level:
            self.state.statement.imports.add(module_name)
        module = self._import_module(module_name, node.level) if module_name else None
        for alias in node.names:
            name = alias.asname or alias.name
            if module and alias.name == "*":
                self.scope.values |= {key: member for key, member in module.members.items() if key[0] != "_"}
            elif module:
                self.scope.values[name] = module.members.get(alias.name, UNKNOWN)
            elif alias.name == "*":
                self.star_imports += [] if node.level else [module_name]
            elif submodule := self._import_module(f"{module_name}.{alias.name}".lstrip("."), node.level):
                self.scope.values[name] = submodule
            elif not node.level:
                self.scope.values[name] = LibraryRef(f"{module_name}.{alias.name}")

    def _import_module(self, name: str, level: int = 0) -> UserClass | None:
        """Return the module `name` if it is a file of the source. `level` counts the dots of a relative import."""
        if not self.state.is_reachable or (not level and name.partition(".")[0] in self._libraries):
            return None
        current_directory = posixpath.dirname(self._current_path)
        if level:
            directories = [posixpath.join(current_directory, *[".."] * (level - 1))]
        else:
            # A pipeline is run from its own directory or from an ancestor of it.
            parts = posixpath.dirname(self.state.resolver.path).split("/")
            pipeline_directory, *ancestors = ("/".join(parts[:end]) for end in range(len(parts), -1, -1))
            sys_path = [posixpath.join(pipeline_directory, entry) for entry in self.state.sys_path]
            directories = [pipeline_directory, *sys_path, current_directory, *ancestors]
        path = self.state.resolver.find_script(f"{name.replace('.', '/')}.py", directories)
        if path and path not in self._modules and len(self._modules) < MAX_MODULES:
            self._load_module(name, path)
        return self._modules.get(path or "")

    def _load_module(self, name: str, path: str) -> None:
        resolver, lineage = self.state.resolver, self.state.lineage
        try:
            with ensure_local_copy(resolver.root, path) as local_root:
                (cell,) = read_cells(local_root, path)
            parsed = parse_cells([CodeCell(IMPORTED_CELL, cell.code)])
        except KGFarmError, OSError, RecursionError:
            lineage.notes.append(f"the imported module {path} cannot be analyzed")
            return
        self.program.statements_by_node |= parsed.statements_by_node
        lineage.masker.add_module(parsed.lineage.masker, cell.code, resolver.code)
        importer_context = self.scope, self._current_path
        self.scope, self._current_path = Scope(values={"__name__": name}), path
        self._modules[path] = module = UserClass({})
        try:
            for statement in parsed.top_level:
                self.interpret_top_level(statement)
            module.members = self.scope.values
        finally:
            self.scope, self._current_path = importer_context
