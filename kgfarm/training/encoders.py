"""Reads the training metadata that the weights files of the two pretrained encoders contain."""

import json
from pathlib import Path
from typing import Any

from kglids_ingest import embeddings
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION, WEIGHTS_PATH

_COLR_WEIGHTS_PATH = Path(embeddings.__file__).with_name("colr.safetensors")


def _read_metadata(weights_path: Path) -> dict[str, str]:
    # safetensors would import NumPy for this, which a no-change ingest avoids.
    with weights_path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        return json.loads(file.read(header_size))["__metadata__"]


def read_encoder_fields() -> dict[str, dict[str, Any]]:
    """Return, by encoder name, the fields of `ModelRecord` that differ between the two."""
    colr, numtab = _read_metadata(_COLR_WEIGHTS_PATH), json.loads(_read_metadata(WEIGHTS_PATH)["numtab"])
    colr_sources = json.loads(colr["sources"])
    return {
        "colr": {
            "method": "set encoder",
            "encoder": embeddings.COLR_VERSION,
            "artifact": _COLR_WEIGHTS_PATH.name,
            "rows": sum(colr_sources.values()),
            "rows_hash": colr["data_hash"],
            "metrics": json.loads(colr["metrics"]),
            "sources": sorted(colr_sources),
        },
        "numtabdata2vec": {
            "method": "variational autoencoder",
            "encoder": NUMTAB_VERSION,
            "artifact": WEIGHTS_PATH.name,
            "rows": numtab["tables"],
            "rows_hash": numtab["data_hash"],
            "metrics": numtab["held_out"],
            "sources": sorted(numtab["sources"]),
        },
    }
