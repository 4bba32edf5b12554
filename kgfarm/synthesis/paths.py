"""Enumerates the paths from the labels' keys to the rows that features can read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

from kgfarm.catalog.keys.model import get_joins
from kgfarm.catalog.keys.name_matching import get_table_title
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, CatalogTable
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.model import get_feature_views
from kgfarm.enrich.join_kinds import infer_join_kinds
from kgfarm.enrich.option import LOOKUP
from kgfarm.features.definitions import AsOf, Feature, InputColumn, Lookup, RowSet
from kgfarm.features.relationships import PathStep, Relationship
from kgfarm.synthesis.exclusions import Exclusions
from kgfarm.synthesis.key_matching import find_entity_columns
from kgfarm.synthesis.roles import find_mirror
from kglids_ingest.errors import InputError

_MAX_DEPTH = 3
_MAX_PAIRED_KEYS = 3
"""With more keys, only those of one entity are paired."""
_MIN_PARENT_COUNT = 10
"""With fewer parents, a parent's features say little that its id does not."""


class PathKey(NamedTuple):
    """The key of a path for one key column of the labels."""

    label: str
    features: tuple[Feature, ...]
    description: str


@dataclass(frozen=True, eq=False)
class FeaturePath:
    keys: tuple[PathKey, ...]
    """One for each column of the labels that has the path's entity, such as the two players of a match."""
    steps: tuple[PathStep, ...]
    relationship: Relationship
    rows: RowSet
    table: CatalogTable
    """The last table, whose columns the features read."""
    name: str
    depth: int
    are_keys_verified: bool = True

    @property
    def is_to_many(self) -> bool:
        return self.steps[0].is_to_many

    @property
    def table_label(self) -> str:
        return self.rows.tables[len(self.steps) - 1]

    @property
    def rows_description(self) -> str:
        titles = [get_table_title(name) for name in self.rows.tables[: len(self.steps)]]
        return " joined to ".join(titles)


class _PathOrigin(NamedTuple):
    keys: tuple[PathKey, ...]
    name: str = ""
    depth: int = 1
    is_verified: bool = True


class PathFinder:
    def __init__(self, catalog: Catalog, exclusions: Exclusions, has_cutoff: bool) -> None:
        self._catalog, self._exclusions, self._has_cutoff = catalog, exclusions, has_cutoff
        self._views = get_feature_views(catalog.graph)

    def find_first_paths(self, columns_by_key: dict[str, list[CatalogColumn]]) -> list[FeaturePath]:
        """Return the paths of one join: for each entity, and for each pair of keys that occurs in one table."""
        names_by_entity: list[list[str]] = []
        for name, columns in columns_by_key.items():
            if same_entity := [names for names in names_by_entity if columns[0] in columns_by_key[names[0]]]:
                same_entity[0].append(name)
            else:
                names_by_entity.append([name])
        paths: list[FeaturePath] = []
        for names in names_by_entity:
            keys = tuple(PathKey(name if len(columns_by_key) > 1 else "", (InputColumn(name),), name) for name in names)
            paths += self._find_entity_paths(_PathOrigin(keys), {*columns_by_key[name] for name in names})
        has_few_keys = len(columns_by_key) <= _MAX_PAIRED_KEYS
        for first, second in (
            *combinations(names, 2) for names in ([columns_by_key] if has_few_keys else names_by_entity)
        ):
            key = PathKey("pair", (InputColumn(first), InputColumn(second)), f"{first} and {second}")
            seconds = _group_by_table(columns_by_key[second])
            for table, columns in _group_by_table(columns_by_key[first]).items():
                pairs = [
                    (left.name, right.name) for left, right in product(columns, seconds[table]) if left is not right
                ]
                for pair in sorted(pairs, key=lambda pair: not find_mirror(table, *pair))[:1]:
                    mirror = find_mirror(table, *pair)
                    step = PathStep(table.iri, pair, is_to_many=True) if mirror else self._make_step(table, pair)
                    paths += self._make_paths(_PathOrigin((key,)), [step], mirror)
        return paths

    def extend_path(self, path: FeaturePath) -> list[FeaturePath]:
        """Return the paths that continue `path` by one key."""
        if path.depth >= _MAX_DEPTH:
            return []
        has_parents = len(path.steps) == len(path.rows.key) == 1 and (path.rows.times or not path.is_to_many)
        joined_paths = self._find_joined_paths(path) if path.is_to_many else ()
        return [*joined_paths, *(self._find_parent_paths(path) if has_parents else ())]

    def _find_joined_paths(self, path: FeaturePath) -> Iterator[FeaturePath]:
        """Yield the paths that join each row of `path` to its children, or to a parent."""
        *steps, last_step = path.steps
        visited = {step.table for step in path.steps}
        used_columns = {*last_step.on, *(path.rows.mirror[0] if path.rows.mirror and not steps else ())}
        joins = get_joins(self._catalog.graph).get(path.table.iri, [])
        for join, key in joins:
            if join.parent in visited or join.parent not in self._views or used_columns & set(join.child_columns):
                continue
            is_child, other = join != key.columns, self._catalog[join.parent]
            if is_child and not (last_step.is_to_many and self._is_unique(path.table, join.child_columns)):
                continue
            if is_child or self._is_unique(other, join.parent_columns):
                new_steps = [*steps, last_step._replace(to=join.child_columns)]
                new_steps.append(PathStep(other.iri, join.parent_columns, is_to_many=is_child))
                origin = _PathOrigin(path.keys, path.name, path.depth + 1, path.are_keys_verified)
                has_roles = sum(other_join.parent == join.parent for other_join, _ in joins) > 1
                role = (join.parent_columns if is_child else join.child_columns)[0] if has_roles else ""
                yield from self._make_paths(origin, new_steps, path.rows.mirror, role)

    def _find_parent_paths(self, path: FeaturePath) -> Iterator[FeaturePath]:
        """Yield the paths of the entity's current parents, such as a player's latest team."""
        view, (own_key,) = self._views[path.table.iri], path.rows.key
        for name, entity in view.entities.items():
            column = path.table[name]
            is_own_id = name == view.row_key or entity == view.entities.get(own_key)
            is_shared = column.uniqueness < 0.5 and column.distinct_count <= path.table[own_key].distinct_count / 2
            is_excluded = (path.table_label, name) in self._exclusions
            if is_own_id or is_excluded or not is_shared or column.distinct_count < _MIN_PARENT_COUNT:
                continue
            value = path.relationship.get_column(name)
            feature = (
                AsOf((), path.rows, value, includes_cutoff=False) if path.is_to_many else Lookup((), path.rows, value)
            )
            description = f"the {'latest ' * path.is_to_many}{name} in {path.rows_description} of"
            keys = tuple(
                PathKey(key.label, (replace(feature, keys=key.features),), f"{description} {key.description}")
                for key in path.keys
            )
            is_verified = path.are_keys_verified and path.relationship.get_availability(value).is_verified
            # The parent's own tables, and the rows of the entity's siblings in this one.
            parent_tables = {
                join.parent
                for join, key in get_joins(self._catalog.graph).get(path.table.iri, ())
                if join == key.columns and name in join.child_columns and own_key not in join.child_columns
            }
            columns = find_entity_columns(self._catalog, column)
            columns = [other for other in columns if other is column or other.table.iri in parent_tables]
            origin = _PathOrigin(keys, f"{path.name}_{entity.name}", path.depth + 1, is_verified)
            yield from self._find_entity_paths(origin, columns)

    def _find_entity_paths(self, origin: _PathOrigin, columns: Iterable[CatalogColumn]) -> Iterator[FeaturePath]:
        """Yield a path for each of an entity's `columns`. Two roles in one table are one history."""
        for table, table_columns in _group_by_table(columns).items():
            names, row_key = [column.name for column in table_columns], self._views[table.iri].row_key
            if row_key in names:  # Other unique columns are aliases of the key, and the rest refer to other rows.
                names = [name for name in names if name == row_key or table[name].uniqueness < 0.9]
            mirror = next(filter(None, (find_mirror(table, *pair) for pair in combinations(names, 2))), ())
            if mirror:
                yield from self._make_paths(origin, [PathStep(table.iri, mirror[0][:1], is_to_many=True)], mirror)
            for name in (name for name in names if not mirror or name not in mirror[0]):
                role = name if len(names) > 1 and name != row_key else ""
                yield from self._make_paths(origin, [self._make_step(table, (name,))], role=role)

    def _is_unique(self, table: CatalogTable, names: Sequence[str]) -> bool:
        view = self._views[table.iri]
        is_row_key = list(names) == [view.row_key] and table[names[0]].uniqueness == 1
        return is_row_key or infer_join_kinds(view, table, names) == [LOOKUP]

    def _make_step(self, table: CatalogTable, names: tuple[str, ...]) -> PathStep:
        return PathStep(table.iri, names, is_to_many=not self._is_unique(table, names))

    def _make_paths(
        self, origin: _PathOrigin, steps: Sequence[PathStep], mirror: tuple[tuple[str, str], ...] = (), role: str = ""
    ) -> Iterator[FeaturePath]:
        """Yield the path of `steps`, unless its last table is excluded."""
        table = self._catalog[steps[-1].table]
        label = self._catalog.tables.get_label(table.iri)
        if (label, None) in self._exclusions:
            return
        try:
            relationship = Relationship(self._catalog, steps, self._has_cutoff)
        except InputError as error:
            self._exclusions.add_reason(label, None, str(error))
            return
        self._exclusions.add_target(table)
        for name, reason in relationship.summaries.items():
            self._exclusions.add_reason(label, name, reason)
        # A column with its own time or delay must keep it, so it cannot change places with another.
        times = get_table_times(self._catalog, steps[0].table)
        special = {*times.value_times, *times.column_delays, *times.summaries, *times.row_time_columns}
        special |= {
            name
            for name in self._catalog[steps[0].table].columns
            if (relationship.rows.table, name) in self._exclusions
        }
        mirror = tuple(pair for pair in mirror if special.isdisjoint(pair))
        name = "_".join(filter(None, [origin.name, get_table_title(table.name), role]))
        rows = replace(relationship.rows, mirror=mirror)
        yield FeaturePath(origin.keys, tuple(steps), relationship, rows, table, name, origin.depth, origin.is_verified)


def _group_by_table(columns: Iterable[CatalogColumn]) -> dict[CatalogTable, list[CatalogColumn]]:
    groups = defaultdict(list)
    for column in sorted(columns, key=lambda column: (column.table.iri, column.position)):
        groups[column.table].append(column)
    return groups
