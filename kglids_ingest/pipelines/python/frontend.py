"""The `PipelineFrontend` for Python scripts and notebooks."""

from collections.abc import Mapping

from kglids_ingest.errors import KGFarmError
from kglids_ingest.operations import Operation
from kglids_ingest.pipelines.lineage import CodeCell, PipelineLineage
from kglids_ingest.pipelines.python.notebook_reader import read_cells
from kglids_ingest.pipelines.table_resolver import TableResolver

# These import libcst, which only the processes that analyze pipelines should load.
lazy from kglids_ingest.pipelines.python.module_loader import ProgramInterpreter
lazy from kglids_ingest.pipelines.python.parser import parse_cells


class PythonFrontend:
    read_cells = staticmethod(read_cells)

    def extract_lineage(
        self, cells: list[CodeCell], resolver: TableResolver, operations: Mapping[str, Operation]
    ) -> PipelineLineage:
        try:
            program = parse_cells(cells)
        except RecursionError:
            raise KGFarmError(f"{resolver.path} is nested too deeply. Split its longest expressions.") from None
        return ProgramInterpreter(program, resolver, operations).interpret_program()
