"""A small recurrent graph network that gives each region its logit of being part of the object.

In each round of message passing, a region gets messages from its neighbours, from its clusters in
the dendrogram, and from the regions that look like it. The last act as colour models that follow
the current estimate, as GrabCut's do (Rother et al., 2004). The same code runs on NumPy arrays and,
for training, on torch tensors. The weights and their card are `cutout` in `imgseg/nn/pretrained/`.

Baked into the weights: the order and scaling of the inputs, and every number in this module.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imgseg.nn.weights import Weights
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.embeddings import Embeddings
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.regions import CutoutGraph

ROUNDS = 4  # The number of rounds of message passing.
POOLED_WIDTH = 6  # This many values of a region's message are also averaged over its clusters.
# A click is also sampled on a 5×5 grid around it, so that one at a region's edge counts for less.
_GRID = np.mgrid[-2:3, -2:3].reshape(2, -1).T
_GRID_STEP = 0.012  # The spacing of that grid, as a share of the picture's side.


class GraphInputs(NamedTuple):
    """The network's inputs for n regions. Training stacks several of these along a first axis."""

    values: Array  # n×V: each region's own features, and how it relates to the hints.
    areas: Array  # n×1: each region's share of the picture.
    inside: Array  # n×1: the share of each region that lies in the box.
    reaches: Array  # n×4: how far each region extends towards each side of the box, from 0 to 1.
    # The remaining fields are those of `CutoutGraph`, extended by those of `Embeddings`.
    vectors: Array
    neighbours: Array
    shares: Array
    edge_features: Array
    affinities: Array
    pools: Array


def gather_inputs(graph: CutoutGraph, embeddings: Embeddings, hints: Hints) -> GraphInputs:
    """Combine the regions' features with the user's box and clicks into the network's inputs."""
    labels, areas, count = graph.labels, graph.areas, len(graph.areas)
    box, *points = hints
    kept, dropped = (np.bincount(labels[*each.T[::-1]], minlength=count) > 0 for each in points)
    x0, y0, x1, y1 = box or (0, 0, *labels.shape[::-1])
    inside = np.bincount(labels[y0:y1, x0:x1].ravel(), minlength=count) / (areas * labels.size)
    inside = inside.clip(0, 1).astype(np.float32)
    corner, size = np.asarray([x0, y0], np.float32), np.asarray([x1 - x0, y1 - y0], np.float32)
    across, down = (2 * (graph.centres - corner) / size - 1).clip(-1.5, 1.5).T
    reaches = _reaches(graph.boxes, corner, size).clip(0, 1)
    box_area = inside @ areas
    given = box is not None, kept.any(), dropped.any(), embeddings.vectors.any()
    distances = np.concatenate([graph.distances, embeddings.distances])
    # The regions of which something is known: outside the box, on the frame, kept and dropped.
    seeds = (inside < 0.5, graph.on_frame > 0, kept, dropped)
    pooled = graph.pools @ np.column_stack([inside, *seeds[1:]])
    values = np.column_stack(
        [
            graph.node_features,
            np.tile(np.array([*given, box_area], float), (count, 1)),
            inside,
            inside > 0.98,
            graph.on_frame,
            *seeds,
            *(_click_coverage(labels, count, each) for each in points),
            np.abs(across),
            down,
            np.hypot(across, down),
            np.exp(10 * (reaches.max(axis=1) - 1)),
            np.log(areas / box_area) / 3 + 2,
            *_cluster_fits(graph, inside, corner, size, kept, dropped),
            *(_seed_proximity(distances, each) for each in seeds),
            pooled.transpose(1, 0, 2).reshape(count, -1),
        ]
    )
    return GraphInputs(
        values.astype(np.float32),
        areas[:, np.newaxis],
        inside[:, np.newaxis],
        reaches,
        embeddings.vectors,
        graph.neighbours,
        graph.shares,
        np.dstack([graph.edge_features, embeddings.edge_features]),
        np.concatenate([graph.affinities, embeddings.affinities]),
        graph.pools,
    )


def surroundings(labels: Array, points: Array) -> Array:
    """Return the labels on a 5×5 grid around each of n points, as an n×25 array."""
    offsets = np.rint(_GRID * _GRID_STEP * labels.size**0.5).astype(np.intp)
    x, y = np.moveaxis(points[:, np.newaxis] + offsets, 2, 0)
    around: Array = labels[y.clip(0, len(labels) - 1), x.clip(0, labels.shape[1] - 1)]
    return around


def _click_coverage(labels: Array, count: int, points: Array) -> Array:
    """Measure, for each of `count` regions, how much of the area around the clicks it holds.

    Each click is sampled at 25 points. The result runs from 0, for a region with none of them, to
    2, for one with 25 or more.
    """
    held = np.bincount(surroundings(labels, points).ravel(), minlength=count)
    return 2 * np.minimum(held / len(_GRID), 1)


def _reaches(boxes: Array, corner: Array, size: Array) -> Array:
    """Measure how far each of n boxes extends towards the four sides of the user's box.

    That box has the top left `corner` and this `size`. The result is n×4, and is 1 where a box
    touches that side and 0 where it gets no further than the opposite one.
    """
    return np.hstack([1 - (boxes[:, :2] - corner) / size, (boxes[:, 2:] - corner) / size])


def _seed_proximity(distances: Array, seeds: Array) -> Array:
    """Return how near each region is to its nearest seed region, by each kind of distance.

    The result is n×D and runs from −1 to 1. It is 0 if there is no seed.
    """
    if not seeds.any():
        return np.zeros(distances.shape[1::-1])
    proximity: Array = 1 - 2 * distances[:, seeds].min(axis=1).T
    return proximity


def _cluster_fits(
    graph: CutoutGraph, inside: Array, corner: Array, size: Array, kept: Array, dropped: Array
) -> list[Array]:
    """Score the dendrogram's clusters as candidates for the object, in four ways.

    A cluster scores well if it lies in the box, fills it, and agrees with the clicks. Each region
    gets the best score among the clusters that contain it.
    """
    clusters, areas = graph.clusters, graph.areas
    sums = clusters @ np.column_stack([areas, areas * inside, graph.on_frame, kept, dropped])
    area, within, framed, keeps, drops = sums.T
    reaches = _reaches(graph.cluster_boxes, corner, size)
    spans = (reaches[:, :2].clip(0, 1) + reaches[:, 2:].clip(0, 1) - 1).clip(0).prod(axis=1)
    contained = (within / area) ** 8 * (drops == 0)
    clear = contained * np.exp(-framed)
    extent = np.sqrt(within / (inside @ areas))
    fits = contained * spans, contained * extent, clear * extent, clear * extent * (keeps > 0)
    return [(clusters * np.asarray(fit, np.float32)[:, np.newaxis]).max(axis=0) for fit in fits]


def region_logits(weights: Weights, inputs: GraphInputs) -> Array:
    """Run the network on one picture, and return each region's logit of being in the object."""
    batch = GraphInputs(*(array[np.newaxis] for array in inputs))
    logits: Array = run_rounds(weights, batch)[-1][0, :, 0]
    return logits


def run_rounds(weights: Mapping[str, Any], batch: GraphInputs, xp: Any = np) -> list[Any]:
    """Run the network on a batch, and return the B×n×1 logits at the start and after each round.

    `xp` is the module that the arrays belong to, `numpy` or `torch`.
    """

    def layer(name: str, *parts: Any) -> Any:
        return dense(weights, name, xp.concatenate(parts, axis=-1) if parts[1:] else parts[0])

    def mean(values: Any, shares: Any) -> Any:
        return shares.mT @ values / (shares.sum(axis=1, keepdims=True) + 1e-6)

    size, count = batch.areas.shape[:2]
    neighbours = batch.neighbours + count * xp.arange(size)[:, None, None]
    pools, affinities = (each.reshape(size, -1, count) for each in (batch.pools, batch.affinities))
    gates = layer("edge_gates", layer("edge_hidden", batch.edge_features).clip(min=0))
    gates = (1 + xp.tanh(gates)) * batch.shares[..., None]
    values = xp.concatenate([batch.values, 3 * layer("embedding", batch.vectors)], axis=-1)
    state, static = layer("initial_state", values).clip(min=0), layer("static_input", values)
    logits = [layer("logits", state)]
    for _ in range(ROUNDS):
        probabilities = (1 + xp.tanh(logits[-1] / 2)) / 2 * batch.inside
        # A region's message starts with its own current estimate.
        messages = xp.concatenate([2 * probabilities - 1, layer("message", state)], axis=-1)
        received = (messages.reshape(size * count, -1)[neighbours] * gates).sum(axis=2)
        shared = messages[..., :POOLED_WIDTH]
        pooled = (pools @ shared).reshape(size, -1, count, POOLED_WIDTH).swapaxes(1, 2)
        pooled = pooled.reshape(size, count, -1)
        alike = (probabilities.mT @ affinities.mT).reshape(size, -1, count).mT
        votes = xp.arctanh(0.96 * (2 * alike - 1).clip(-1, 1))
        # An object fills its box, so a region gains by extending it towards a side.
        reached = xp.amax(probabilities * batch.reaches, axis=1, keepdims=True)
        further = xp.amax(batch.reaches - reached, axis=2, keepdims=True)
        sides = (
            mean(shared, batch.areas * each)
            for each in (probabilities, batch.inside - probabilities)
        )
        global_context = layer("global_context", *sides, mean(probabilities, batch.areas), reached)
        local_context = layer("local_context", state, received, pooled, votes, xp.tanh(5 * further))
        state = state + layer("update", (local_context + global_context + static).clip(min=0))
        state = state / xp.sqrt((state * state).mean(axis=2, keepdims=True) + 0.1)
        logits.append(layer("logits", state))
    return logits


def dense(weights: Mapping[str, Any], name: str, values: Any) -> Any:
    """Apply the dense layer that is stored under `name`, with no activation."""
    return values @ weights[f"{name}.weights"] + weights[f"{name}.biases"]
