"""Reads JSON and JSON Lines files that contain a table."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers import formats
from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan, batch_rows, merge_batches, select_columns
from kglids_ingest.tables.readers.compression import detect_encoding, open_text
from kglids_ingest.tables.readers.header_detection import make_column_names
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import to_text_array

type JsonObject = dict[str, Any]
_LIST_OF_OBJECTS = re.compile(r'(?:(?://|```).*\n)*\s*\[\s*\{\s*"')


def find_tables(path: Path, settings: TableSettings) -> list[RawTable]:
    encoding = settings.encoding or detect_encoding(path)
    keys: dict[str, None] = {}
    row_count = cell_count = 0
    for record in _read_records(path, encoding):
        keys.update(dict.fromkeys(record))
        formats.validate_column_count(len(keys))
        row_count += 1
        cell_count += len(record)
    if not keys and _has_lines_suffix(path):
        raise InputError("it contains no record. Add data or remove the file.")
    # Objects that have almost no key in common are not the rows of a table.
    if not keys or (cell_count < 0.1 * row_count * len(keys) and not _has_lines_suffix(path)):
        return []
    plan = {"encoding": encoding, "keys": list(keys)}
    return [RawTable(make_column_names([key.strip() for key in keys]), lambda: _read_chunks(path, plan), plan)]


def read_columns(path: Path, plan: ReadPlan, column_indices: Sequence[int]) -> Iterator[Chunk]:
    return select_columns(_read_chunks(path, plan), column_indices)


def _read_chunks(path: Path, plan: ReadPlan) -> Iterator[Chunk]:
    keys = plan["keys"]
    batches = (
        pa.record_batch([to_text_array([record.get(key) for record in records]) for key in keys], names=keys)
        for records in batch_rows(_read_records(path, plan["encoding"]), len(keys))
    )
    return (chunk for chunk, _ in merge_batches(batches, len(keys)))


def _has_lines_suffix(path: Path) -> bool:
    return any(suffix.lower() in (".jsonl", ".ndjson") for suffix in path.suffixes)


def _read_records(path: Path, encoding: str) -> Iterator[JsonObject]:
    with open_text(path, encoding) as file:
        head = [file.readline(formats.MAX_ROW_BYTES) for _ in range(3)]
        lines = [line.strip() for line in head if line.strip()]
        is_declared_lines = _has_lines_suffix(path) and not "".join(lines).startswith("[")
        if is_declared_lines or (len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines)):
            records = _parse_lines(chain(head, iter(lambda: file.readline(formats.MAX_ROW_BYTES), "")))
        else:
            records = _parse_document("".join(head) + file.read(formats.MAX_DOCUMENT_BYTES + 1))
        yield from map(_flatten_record, records)


def _parse_lines(lines: Iterable[str]) -> Iterable[JsonObject]:
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"line {line_number:,} is not JSON, or is too long. Fix or remove it.") from error
            if isinstance(record, dict):
                yield record


def _parse_document(text: str) -> Iterable[JsonObject]:
    if len(text) > formats.MAX_DOCUMENT_BYTES:
        raise InputError(f"the document is over {formats.MAX_DOCUMENT_BYTES >> 20} MB. Save it as JSON Lines.")
    try:
        return _extract_records(json.loads(text))
    except (ValueError, RecursionError) as error:
        # Configuration files often have comments. Only a list of objects was meant to be a table.
        if _LIST_OF_OBJECTS.match(text[:2000]):
            raise InputError(f"the file is not valid JSON ({error}). Fix its syntax.") from error
        return []


def _is_list_of(value: Any, item_type: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, item_type) for item in value)


def _are_scalars(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in values)


def _extract_records(document: Any) -> Iterable[JsonObject]:
    """Return the rows of a list of objects, at the top level or under one key, or of any pandas `orient`."""
    if _is_list_of(document, dict):
        return document
    if not isinstance(document, dict) or not document:
        return []
    if _is_list_of(document.get("data"), list) and _is_list_of(document.get("columns"), object):
        names = make_column_names([str(name) for name in document["columns"]])
        return [dict(zip(names, row, strict=False)) for row in document["data"]]
    list_keys = [key for key, value in document.items() if _is_list_of(value, dict)]
    if len(list_keys) == 1 and list_keys[0] in ("data", "records", "rows", "results", "items", "value", "features"):
        return document[list_keys[0]]
    values = list(document.values())
    if len(list_keys) == len(values) == 1 and len(values[0]) > 1 and _are_scalars(values[0][0].values()):
        return values[0]
    if len(values) > 1 and _is_list_of(values, list):
        are_columns = len(set(map(len, values))) == 1 and len(values[0]) > 2 and _are_scalars(chain(*values))
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)] if are_columns else []
    if _is_list_of(values, dict) and all(value.keys() == values[0].keys() for value in values):
        if values[0] and all(key.isdigit() for key in values[0]):
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        if all(key.isdigit() for key in document):
            return values
    return []


def _flatten_record(record: JsonObject, max_depth: int = 3) -> JsonObject:
    """Return `record` with the fields of nested objects named `outer.inner`."""
    if not max_depth or dict not in map(type, record.values()):
        return record
    flattened: JsonObject = {}
    for key, value in record.items():
        cells = [(key, value)]
        if isinstance(value, dict):
            cells = [(f"{key}.{name}", cell) for name, cell in _flatten_record(value, max_depth - 1).items()]
        for name, cell in cells:
            if name in flattened and flattened[name] != cell:
                raise InputError(f"a record has {name!r} both as a key and as a nested field. Rename one.")
            flattened[name] = cell
    return flattened
