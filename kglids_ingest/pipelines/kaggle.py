"""Reads a pipeline's author, votes, score and tags from Kaggle metadata files."""

import json
import math
import posixpath
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from kglids_ingest.pipelines.redaction.masking import mask_credentials

# The Kaggle client writes the first, and KGLiDS's crawler the second.
_FILE_NAMES = ("kernel-metadata.json", "pipeline_info.json")
_MAX_BYTES = 1_000_000
_MAX_URL_LENGTH = 2000


def get_metadata_paths(path: str) -> tuple[str, ...]:
    """Return the paths, existing or not, of the metadata files for the pipeline at `path`."""
    return tuple(posixpath.join(posixpath.dirname(path), name) for name in _FILE_NAMES)


def read_metadata(root: Path, path: str, notes: list[str]) -> dict[str, Any]:
    """Return the RDF properties of the pipeline at `path`. An unreadable metadata file is reported in `notes`."""
    metadata: dict[str, Any] = {}
    name = posixpath.basename(path)
    for metadata_path in get_metadata_paths(path):
        if not (root / metadata_path).is_file():
            continue
        try:
            with (root / metadata_path).open("rb") as stream:
                entries = dict(json.loads(stream.read(_MAX_BYTES)))
        except OSError, ValueError, TypeError, RecursionError:
            notes.append(f"{metadata_path} is not a JSON object, so its author, votes and tags were omitted")
            continue
        if posixpath.basename(str(entries.get("code_file") or name)) == name:
            metadata |= entries

    def parse_first(parse: Callable[[Any], Any], *keys: str) -> Any:
        for key in keys:
            try:
                return parse(metadata[key])
            except KeyError, ValueError, TypeError, OverflowError:
                continue
        return None

    owner, _, slug = (parse_first(_parse_text, "id", "ref") or "").partition("/")
    score = parse_first(float, "score", "bestPublicScore")
    default_url = f"https://www.kaggle.com/code/{owner}/{slug}" if slug else None
    return {
        "dcterms:title": parse_first(_parse_text, "title"),
        "pipeline:isWrittenBy": parse_first(_parse_text, "author") or (owner if slug else None),
        "pipeline:isWrittenOn": parse_first(datetime.fromisoformat, "date", "lastRunTime"),
        "pipeline:hasVotes": parse_first(int, "votes", "totalVotes", "total_votes"),
        "pipeline:hasScore": score if score is not None and math.isfinite(score) else None,
        "pipeline:hasTag": parse_first(_parse_tags, "tags", "keywords"),
        "pipeline:hasSourceURL": parse_first(_parse_url, "url") or default_url,
    }


def _parse_text(value: Any) -> str:
    # JSON can contain a lone surrogate, as in a title truncated inside an emoji, and RDF cannot.
    return str.strip(value).encode(errors="replace").decode()


def _parse_url(value: Any) -> str:
    return mask_credentials(_parse_text(value)[:_MAX_URL_LENGTH])


def _parse_tags(value: Any) -> list[str]:
    tags = value.split(",") if isinstance(value, str) else value
    return sorted({_parse_text(tag["name"] if isinstance(tag, dict) else tag) for tag in tags} - {""})
