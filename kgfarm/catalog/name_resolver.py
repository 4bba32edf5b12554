"""Resolves the name that a user types to a table or a pipeline."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Protocol

from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import Iri
from kglids_ingest.tasks import Source


class NamedRecord(Protocol):
    @property
    def iri(self) -> Iri: ...
    @property
    def name(self) -> str: ...
    @property
    def source(self) -> Source: ...


class NameResolver[T: NamedRecord]:
    """Records ordered by source and name. `resolver[iri]` looks one up by IRI, and `find` by a full or partial name."""

    def __init__(self, kind: str, records: Iterable[T]) -> None:
        self._kind = kind
        ordered = sorted(records, key=lambda record: (record.source.name, record.name))
        self._records = {record.iri: record for record in ordered}
        self._name_counts = Counter(record.name for record in self._records.values())
        self._records_by_stem: dict[str, list[T]] = defaultdict(list)
        for record in self._records.values():
            self._records_by_stem[_get_file_stem(record.name)].append(record)

    def __iter__(self) -> Iterator[T]:
        return iter(self._records.values())

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, iri: object) -> bool:
        return iri in self._records

    def __getitem__(self, iri: str) -> T:
        return self._records[Iri(iri)]

    def get_label(self, iri: str) -> str:
        """Return the display name, which `find` accepts. An ambiguous name is prefixed with its source."""
        record = self[iri]
        return record.name if self._name_counts[record.name] == 1 else f"{record.source.name}:{record.name}"

    def find(self, name: object) -> T:
        """Return the record whose IRI or path is `name`, or whose path ends in it, with or without the extension."""
        if not isinstance(name, str | PathLike):
            raise InputError(f"A {self._kind} name must be a str or os.PathLike, got {type(name).__name__}.")
        name = str(name)
        if name in self._records:
            return self[name]
        source, _, path = name.partition(":")
        matches = (path and self._match_path(path, source)) or self._match_path(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            labels = ", ".join(repr(self.get_label(record.iri)) for record in matches[:8])
            raise InputError(f"{len(matches)} {self._kind}s are named {name!r}. Pass a full name: {labels}.")
        names = [record.name for record in self._records.values()]
        suggestions = names if "/" in name else [full_name.rpartition("/")[2] for full_name in names]
        if "." not in name:  # The extension would lower the similarity of a close name.
            suggestions = [suggestion.rpartition(".")[0] or suggestion for suggestion in suggestions]
        raise make_unknown_name_error(self._kind, name, suggestions, "" if self else "Ingest a directory first.")

    def _match_path(self, path: str, source: str | None = None) -> list[T]:
        path = _to_posix(path).removeprefix("./")
        suffix, records = f"/{path}", self._records_by_stem.get(_get_file_stem(path), [])
        records = [record for record in records if source in (None, record.source.name)]
        return (
            [record for record in records if record.name == path]
            or [record for record in records if f"/{record.name}".endswith(suffix)]
            or [record for record in records if f"/{record.name.rpartition('.')[0]}".endswith(suffix)]
            or [record for record in records if f"/{_to_posix(record.source.root / record.name)}".endswith(suffix)]
        )


def _to_posix(path: object) -> str:
    return str(path).replace("\\", "/")


def _get_file_stem(path: str) -> str:
    return _to_posix(path).rpartition("/")[2].partition(".")[0]
