"""The path and version of the active table encoder. Separate from the model, so that they load without NumPy."""

import os
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from kglids_ingest.errors import KGFarmError

PRETRAINED_WEIGHTS_PATH = Path(__file__).parents[1] / "numtab.safetensors"
WEIGHTS_PATH = Path(os.environ.get("KGFARM_TABLE_ENCODER") or PRETRAINED_WEIGHTS_PATH)
_FORMAT_VERSION = 1  # Increment it when the tokens or the layers change.


def compute_version(weights_path: Path) -> str:
    try:
        return f"numtab{_FORMAT_VERSION}-{xxh3_128_hexdigest(weights_path.read_bytes())[:8]}"
    except OSError as error:
        raise KGFarmError(
            f"Cannot read the table encoder {weights_path} ({error.strerror}). "
            "Set KGFARM_TABLE_ENCODER to a weights file, or unset it to use the pretrained weights."
        ) from error


NUMTAB_VERSION: str = compute_version(WEIGHTS_PATH)  # Vectors of different versions are never compared.
