"""Content hashes of files, and fingerprints of Python values."""

import os
import time
from pathlib import Path

import xxhash

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9
"""File systems round timestamps by up to this much, so a more recent file could change again undetected."""


def get_stat_signature(path: str) -> str | None:
    """Return the size and timestamps of `path`, or None if it changed too recently for them to be reliable."""
    stat = os.stat(path)  # noqa: PTH116 - pathlib would double the time of an ingest with no changes.
    is_reliable = time.time_ns() - stat.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" if is_reliable else None


def hash_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def make_fingerprint(*parts: object) -> str:
    """Return a hash of the reprs of `parts`. It is stored, so the reprs must be equal across processes and releases."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())
