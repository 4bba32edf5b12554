"""Computes learned embeddings of columns (CoLR) and tables (NumTabData2Vec), and trains their encoders."""

from collections.abc import Mapping
from typing import Any

DIMENSIONS = 300
COLR_VERSION = "colr-ce90cfff"  # Identifies the pretrained weights. Vectors of different versions are never compared.

type Weights = Mapping[str, Any]  # NumPy arrays or torch tensors, by the names in a weights file.
