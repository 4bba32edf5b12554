"""Table groups as read from the graph, and the logical tables that keys, views and joins work on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

lazy import pandas as pd

from kgfarm.catalog.name_resolver import NameResolver
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.graph import Graph, cache_per_revision
from kglids_ingest.rdf import Iri
from kglids_ingest.tasks import Source
lazy from kgfarm.catalog.groups.merging import concatenate_frames, merge_table_sketches
lazy from kgfarm.catalog.groups.naming import make_calendar_sort_key, strip_wildcards
lazy from kgfarm.workspace import Workspace
lazy from kglids_ingest.tables import ColumnProfile, LogicalType, TableProfile
lazy from kglids_ingest.tables.sketch import Sketch, deserialize_sketches, serialize_sketches

type LogicalTable = TableRecord | TableGroup


@dataclass(frozen=True, eq=False)
class TableGroup:
    iri: Iri
    name: str
    fingerprint: str
    """Changes whenever the members or their profiles change."""
    members: Sequence[TableRecord]
    """In natural order of their names."""

    @property
    def source(self) -> Source:
        return self.members[0].source

    @property
    def dataset(self) -> Iri:
        return self.members[0].dataset

    @property
    def dataset_name(self) -> str:
        return self.members[0].dataset_name

    @property
    def row_count(self) -> int:
        return sum(member.row_count for member in self.members)

    @property
    def column_count(self) -> int:
        return self.members[0].column_count

    def load(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Concatenate the members. Raise `KGFarmError` if one has changed or is unreadable."""
        return concatenate_frames([member.load(columns) for member in self.members])

    def load_sketches(self, workspace: Workspace) -> dict[str, Sketch]:
        """Return each column's sketch. If none is stored, merge those of the members."""
        try:
            return deserialize_sketches((workspace.sketch_directory / self.fingerprint).read_bytes())
        except FileNotFoundError:
            member_sketches = (member.load_sketches(workspace) for member in self.members)
            sketches = merge_table_sketches(member_sketches, [member.row_count for member in self.members])
            columns = (ColumnProfile(name, LogicalType.STRING, 0, 0, 0, sketch) for name, sketch in sketches.items())
            workspace.write_sketches(self.fingerprint, serialize_sketches(TableProfile(tuple(columns), 0)))
            return sketches


def get_members(table: LogicalTable) -> Sequence[TableRecord]:
    """Return the tables that contain the rows of `table`."""
    return table.members if isinstance(table, TableGroup) else [table]


class LogicalTables(NameResolver[LogicalTable]):
    """The groups, and the tables that are in no group. `find` resolves the name of a member to its group."""

    def __init__(self, tables: Iterable[TableRecord], groups: Sequence[TableGroup]) -> None:
        super().__init__("table", [*tables, *groups])
        self.groups = groups
        self.group_by_member = {member.iri: group for group in groups for member in group.members}

    def __iter__(self) -> Iterator[LogicalTable]:
        return (table for table in super().__iter__() if table.iri not in self.group_by_member)

    def __len__(self) -> int:
        return super().__len__() - len(self.group_by_member)

    def __contains__(self, iri: object) -> bool:
        return super().__contains__(iri) and iri not in self.group_by_member

    def find(self, name: object) -> LogicalTable:
        table = self.find_exact(name)
        return self.group_by_member.get(table.iri, table)

    def find_exact(self, name: object) -> LogicalTable:
        """Return the table or the group `name`, without resolving a member to its group."""
        return super().find(name)

    def _match_path(self, path: str, source: str | None = None) -> list[LogicalTable]:
        return super()._match_path(path, source) or [
            group
            for group in self.groups
            if source in (None, group.source.name)
            if f"/{strip_wildcards(group.name)}".endswith(f"/{path}")
        ]


@cache_per_revision
def get_logical_tables(graph: Graph) -> LogicalTables:
    rows, tables, members = graph.select_rows("table_groups"), get_tables(graph), defaultdict(list)
    for group, name, fingerprint, member in rows:
        if member in tables:  # During an ingest, a group can still list a removed table.
            members[group, name, fingerprint].append(tables[member])
    groups = [TableGroup(*fields, sort_members(records)) for fields, records in sorted(members.items())]
    return LogicalTables(tables, groups)


def sort_members(members: Iterable[TableRecord]) -> list[TableRecord]:
    return sorted(members, key=lambda member: make_calendar_sort_key(member.name))
