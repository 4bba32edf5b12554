"""Atomic writes and file locks, for files that several processes use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

import portalocker


@contextmanager
def open_atomic(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a temporary file that atomically replaces `path` on success. If `durable`, fsync it first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with open_atomic(path, durable=durable) as file:
        file.write(content)


@contextmanager
def lock_exclusively(path: Path) -> Iterator[None]:
    """Block until `path` is locked. The operating system releases the lock if the process terminates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        portalocker.lock(file, portalocker.LOCK_EX)
        yield
