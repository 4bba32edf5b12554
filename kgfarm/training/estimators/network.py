"""A small neural network that is trained with torch and evaluated with NumPy, through one forward function.

A few hundred tables are too few to learn what a heuristic rule already encodes. So the logits start from the class
frequencies for each output of the rule, and the network learns the residual.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
lazy import torch

from kgfarm.training.artifacts import Arrays
from kgfarm.training.model_spec import BaselineRule
from kgfarm.utils.linalg import softmax

_BATCH_SIZE = 1024


@dataclass(frozen=True)
class NeuralNetwork:
    rule: BaselineRule
    hidden_size: int = 32
    step_count: int = 60
    l2_penalty: float = 15
    """Relative to a loss that is summed over the sample weights."""

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Arrays:
        rng, total_weight = np.random.default_rng(0), weights.sum()
        rule_hashes, rule_indices = np.unique(self._hash_rule_outputs(features), return_inverse=True)
        # Each rule output is smoothed by one example of the class priors. The last row is for an unseen output.
        counts = np.tile(np.bincount(labels, weights, class_count) / total_weight + 1e-4, (len(rule_hashes) + 1, 1))
        np.add.at(counts, (rule_indices, labels), weights)
        arrays = {"mean": features.mean(0), "scale": features.std(0) + 1e-3, "answers": rule_hashes}
        arrays["start"] = np.log(counts / counts.sum(1, keepdims=True)).astype(np.float32)
        inputs = torch.from_numpy(_standardize_features(arrays, features))
        rule_logits = torch.from_numpy(arrays["start"][rule_indices])
        targets = torch.from_numpy(labels.astype(np.int64))

        layers = self._initialize_layers(features.shape[1], class_count, rng)
        optimizer = torch.optim.Adam(layers.values(), 0.02, weight_decay=2 * self.l2_penalty / float(total_weight))
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.step_count)
        for batch in rng.choice(len(labels), (self.step_count, _BATCH_SIZE), p=weights / total_weight):
            optimizer.zero_grad()
            logits = rule_logits[batch] + _compute_residual_logits(layers, inputs[batch])
            torch.nn.functional.cross_entropy(logits, targets[batch]).backward()
            optimizer.step()
            scheduler.step()
        return arrays | {name: layer.detach().numpy() for name, layer in layers.items()}

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        matches = self._hash_rule_outputs(features)[:, None] == arrays["answers"]
        rule_logits = arrays["start"][np.where(matches.any(1), matches.argmax(1), -1)]
        return softmax(rule_logits + _compute_residual_logits(arrays, _standardize_features(arrays, features)))

    def _initialize_layers(self, input_size: int, class_count: int, rng: np.random.Generator) -> dict[str, Any]:
        width = self.hidden_size
        shapes = {"first": (input_size, width), "second": (width, width), "last": (width, class_count)}
        layers: Arrays = {name: rng.normal(0, 0.5 * shape[0] ** -0.5, shape) for name, shape in shapes.items()}
        layers |= {"bias": np.zeros(width), "direct": np.zeros((input_size, class_count))}
        return {name: torch.tensor(layer, dtype=torch.float32, requires_grad=True) for name, layer in layers.items()}

    def _hash_rule_outputs(self, features: np.ndarray) -> np.ndarray:
        """Return the rule's class names as integers, which an artifact can store."""
        class_names, class_indices = np.unique(self.rule(features), return_inverse=True)
        return np.array([crc32(name.encode()) for name in class_names], np.int64)[class_indices]


def _compute_residual_logits(layers: Mapping[str, Any], inputs: Any) -> Any:
    """Run the forward pass, using only operations that both torch tensors and NumPy arrays support."""
    hidden = (inputs @ layers["first"] + layers["bias"]).clip(0)
    hidden = hidden + (hidden @ layers["second"]).clip(0)
    return inputs @ layers["direct"] + hidden @ layers["last"]


def _standardize_features(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    return ((features - arrays["mean"]) / arrays["scale"]).clip(-5, 5).astype(np.float32)
