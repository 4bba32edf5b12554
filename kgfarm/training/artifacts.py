"""A model's file: safetensors arrays with one JSON header. Loading it executes no code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
lazy import numpy as np
lazy from safetensors.numpy import save

from kgfarm.utils.atomic_io import write_atomically
from kglids_ingest.errors import KGFarmError

FORMAT_VERSION = 1
type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Artifact:
    arrays: Arrays
    settings: dict[str, Any] = field(default_factory=dict)
    """The model's other state, as JSON-serializable values."""

    def save(self, path: Path) -> None:
        header = {"kgfarm": json.dumps({"format": FORMAT_VERSION, **self.settings}, separators=(",", ":"))}
        # safetensors writes an array's buffer and ignores its strides.
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        write_atomically(path, save(arrays, header))

    @classmethod
    def load(cls, path: Path) -> Artifact:
        try:
            with safe_open(path, "numpy") as file:
                settings = json.loads((file.metadata() or {})["kgfarm"])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict.
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise KGFarmError(
                f"The model file {path} cannot be read ({error}). "
                "Copy it from the workspace that created it, or train the model again."
            ) from error
        if settings.pop("format") > FORMAT_VERSION:
            raise KGFarmError(f"The model file {path} was written by a later release. Upgrade KGFarm.")
        return cls(arrays, settings)
