"""Reads the code cells of a notebook or script."""

import json
from pathlib import Path

from kglids_ingest.errors import KGFarmError
from kglids_ingest.pipelines.lineage import CodeCell
lazy from kglids_ingest.tables.readers.compression import detect_encoding

MAX_FILE_BYTES = 500_000_000
MAX_CODE_CHARACTERS = 2_000_000


def read_cells(root: Path, path: str) -> list[CodeCell]:
    """Raise `KGFarmError` if the file at `path` is unreadable, too large, or not a Python notebook or script."""
    file = root / path
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise KGFarmError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB. Clear its outputs.")
        content = file.read_bytes()
    except OSError as error:
        raise KGFarmError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    cells = _parse_notebook(content, path) if path.lower().endswith(".ipynb") else [_decode_script(file, content, path)]
    if sum(len(cell.code) for cell in cells) > MAX_CODE_CHARACTERS:
        raise KGFarmError(
            f"{path} contains more than {MAX_CODE_CHARACTERS:,} characters of code. "
            "Split it, or move its inline data to a file."
        )
    return cells


def _decode_script(file: Path, content: bytes, path: str) -> CodeCell:
    try:
        return _make_cell(1, content.decode(detect_encoding(file), "replace").removeprefix("\ufeff"))
    except KGFarmError as error:
        raise KGFarmError(f"{path} is not text. Save it as UTF-8, or remove it.") from error


def _make_cell(number: int, code: str) -> CodeCell:
    """Normalize line endings, so that all parsers count lines alike, and replace what UTF-8 cannot encode."""
    code = code.replace("\r\n", "\n").replace("\r", "\n").replace("\f", " ")
    return CodeCell(number, code.encode(errors="replace").decode())


def _parse_notebook(content: bytes, path: str) -> list[CodeCell]:
    if not content or content.isspace():
        raise KGFarmError(f"{path} is empty. Save the notebook again, or remove it.")
    try:
        notebook = json.loads(content.decode(json.detect_encoding(content), "replace"))
        metadata = notebook.get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or "python"
        if "python" not in language.lower():
            raise KGFarmError(f"{path} is written in {language[:20]}. Only Python notebooks are analyzed.")
        # Before nbformat 4, cells are nested in worksheets, and their code is under the key "input".
        cells = [*worksheet["cells"] for worksheet in notebook.get("worksheets") or [notebook]]
        return [
            _make_cell(number, "".join(cell.get("source") or cell.get("input") or ""))
            for number, cell in enumerate(cells, 1)
            if cell.get("cell_type") == "code"
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f"invalid JSON at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "no cells"
        raise KGFarmError(f"{path} is not a notebook ({cause}). Save it again from Jupyter.") from error
