"""A small recurrent network on the graph of regions, which gives each its odds of being the object.

In each round a region hears from its neighbours, from its clusters in the dendrogram, and from the
regions that look like it. The last are colour models that follow the estimate, as GrabCut's do
(Rother et al., 2004). The code runs on NumPy arrays, and for fitting on torch's tensors.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imgseg.nn.weights import pretrained_weights
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.inputs import Inputs

ROUNDS = 4
SHARED = 6  # Of the values that a region tells its neighbours, so many also go to its clusters.

Weights = Mapping[str, Any]  # For each layer, a matrix whose last row holds the biases.


def load_weights() -> Weights:
    return pretrained_weights("cutout")


def region_odds(weights: Weights, inputs: Inputs) -> Array:
    """Each region's log odds."""
    batch = Inputs(*(array[np.newaxis] for array in inputs))
    odds: Array = run_rounds(weights, batch)[-1][0, :, 0]
    return odds


def run_rounds(weights: Weights, batch: Inputs, xp: Any = np) -> list[Any]:
    """The B×n×1 log odds after each round. `xp` is the module that the arrays belong to."""

    def layer(name: str, *parts: Any) -> Any:
        return dense(weights, name, xp.concatenate(parts, axis=-1) if parts[1:] else parts[0])

    def mean(values: Any, shares: Any) -> Any:
        return shares.mT @ values / (shares.sum(axis=1, keepdims=True) + 1e-6)

    size, count = batch.areas.shape[:2]
    neighbours = batch.neighbours + count * xp.arange(size)[:, None, None]
    pools, affinities = (each.reshape(size, -1, count) for each in (batch.pools, batch.affinities))
    gates = layer("edge_gates", layer("edge_hidden", batch.contacts).clip(min=0))
    gates = (1 + xp.tanh(gates)) * batch.shares[..., None]
    values = xp.concatenate([batch.values, 3 * layer("embedding", batch.vectors)], axis=-1)
    state, steady = layer("initial_state", values).clip(min=0), layer("static_input", values)
    odds = [layer("logits", state)]
    for _ in range(ROUNDS):
        chances = (1 + xp.tanh(odds[-1] / 2)) / 2 * batch.inside
        # What a region tells others starts with its own opinion.
        told = xp.concatenate([2 * chances - 1, layer("message", state)], axis=-1)
        heard = (told.reshape(size * count, -1)[neighbours] * gates).sum(axis=2)
        shared = told[..., :SHARED]
        pooled = (pools @ shared).reshape(size, -1, count, SHARED).swapaxes(1, 2)
        pooled = pooled.reshape(size, count, -1)
        alike = (chances.mT @ affinities.mT).reshape(size, -1, count).mT
        votes = xp.arctanh(0.96 * (2 * alike - 1).clip(-1, 1))
        # An object fills its box, so a region gains by extending it towards a side.
        reached = xp.amax(chances * batch.reaches, axis=1, keepdims=True)
        further = xp.amax(batch.reaches - reached, axis=2, keepdims=True)
        sides = (mean(shared, batch.areas * each) for each in (chances, batch.inside - chances))
        whole = layer("global_context", *sides, mean(chances, batch.areas), reached)
        local = layer("local_context", state, heard, pooled, votes, xp.tanh(5 * further))
        state = state + layer("update", (local + whole + steady).clip(min=0))
        state = state / xp.sqrt((state * state).mean(axis=2, keepdims=True) + 0.1)
        odds.append(layer("logits", state))
    return odds


def dense(weights: Weights, name: str, values: Any) -> Any:
    return values @ weights[f"{name}.weights"] + weights[f"{name}.biases"]
