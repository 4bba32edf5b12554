"""The summary that an ingest returns."""

from dataclasses import dataclass, field

lazy import pandas as pd


@dataclass(repr=False)
class IngestReport:
    """Summary of one call to `KGFarm.ingest`.

    Attributes
    ----------
    tables, pipelines : int
        Numbers of new or changed tables and pipelines that were read. Each sheet of a workbook is a table.
    unchanged, removed : int
        Numbers of tables and pipelines that were up to date, and that were removed because their file is gone.
    skipped : DataFrame
        Files and directories that could not be ingested, with the columns `path` and `reason`.
    notes : DataFrame
        What was inferred about a table or omitted from a pipeline, with the columns `path` and `note`.
    """

    tables: int = 0
    pipelines: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped_rows: list[tuple[str, str]] = field(default_factory=list)
    note_rows: list[tuple[str, str]] = field(default_factory=list)

    @property
    def skipped(self) -> pd.DataFrame:
        return pd.DataFrame(sorted(self.skipped_rows), columns=["path", "reason"], dtype="str")

    @property
    def notes(self) -> pd.DataFrame:
        return pd.DataFrame(sorted(self.note_rows), columns=["path", "note"], dtype="str")

    def __repr__(self) -> str:
        return (
            f"Ingested {_format_count(self.tables, 'table')} and {_format_count(self.pipelines, 'pipeline')}; "
            f"{self.unchanged} unchanged, {self.removed} removed, {len(self.skipped_rows)} skipped, "
            f"{_format_count(len(self.note_rows), 'note')}."
        )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
