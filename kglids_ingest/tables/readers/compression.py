"""Opens a file, decompressing it within the size limits, and detects the encoding of its text."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import chardet
import pyarrow as pa

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers import formats

_BLOCK_BYTES = 1 << 20
# The encodings that a few words can distinguish. Central and Western European code pages are too similar.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "iso8859-1", "cp1251", "cp932", "gb18030", "cp949"),
)


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if formats.is_table_file(name)]
        if len(members) != 1:
            raise InputError(f"the archive must contain one table, got {len(members)}. Extract it.")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _open_zip,
}


class _LimitedStream(io.RawIOBase):
    """Raises once `stream` exceeds `max_bytes`, which stops a decompression bomb."""

    def __init__(self, stream: Any, max_bytes: int) -> None:
        self.stream = stream
        self.max_bytes = self.remaining_bytes = max_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count: int = self.stream.readinto(buffer)
        self.remaining_bytes -= byte_count
        if self.remaining_bytes < 0:
            raise InputError(f"it decompresses to over {self.max_bytes >> 20:,} MB, its size limit. Extract it.")
        return byte_count

    def close(self) -> None:
        self.stream.close()
        super().close()


def open_bytes(path: Path) -> BinaryIO:
    if not (open_compressed := _OPENERS.get(path.suffix.lower())):
        return path.open("rb")
    max_bytes = max(formats.MAX_DOCUMENT_BYTES, formats.MAX_COMPRESSION_RATIO * path.stat().st_size)
    return io.BufferedReader(_LimitedStream(open_compressed(path), min(max_bytes, formats.MAX_DECOMPRESSED_BYTES)))


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def detect_encoding(path: Path) -> str:
    """Detect the encoding of `path` from its first non-ASCII lines, which may be far from its start."""
    with open_bytes(path) as stream:
        block = stream.read(_BLOCK_BYTES)
        if b"\0" not in block[:64]:
            while block and block.isascii():
                block = stream.read(_BLOCK_BYTES)
            lines = (block + stream.readline(_BLOCK_BYTES)).splitlines(keepends=True)
            block = b"".join(line for line in lines if not line.isascii())
    encoding = chardet.detect(
        block, max_bytes=1 << 16, include_encodings=_ENCODINGS, prefer_superset=True, compat_names=False
    )["encoding"]
    if not encoding:
        raise InputError("the file is not text. Use the suffix of its format, or set `encoding` in kgfarm.toml.")
    return "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
