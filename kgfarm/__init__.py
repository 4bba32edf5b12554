"""KGFarm: a knowledge graph of tables and notebooks that finds, joins and prepares features."""

from kglids_ingest.errors import KGFarmError
lazy from kgfarm.api import KGFarm
lazy from kgfarm.features.primitives import AggregatePrimitive, TransformPrimitive, register_primitive
lazy from kgfarm.prepare import Preparer
lazy from kgfarm.synthesis.feature_set import FeatureSet
lazy from kgfarm.synthesis.transformer import FeatureSynthesizer

__all__ = [
    "AggregatePrimitive",
    "FeatureSet",
    "FeatureSynthesizer",
    "KGFarm",
    "KGFarmError",
    "Preparer",
    "TransformPrimitive",
    "register_primitive",
]
