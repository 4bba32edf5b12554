"""Files that tests read and write."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory
