"""Draws augmented training views of labelled pictures, with the targets for each pixel.

Most views show objects at a size at which the network must find them. The rest are at a far wrong
scale, as some pyramid levels are when `objects` estimates the size, and there it must find nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from imgseg.core.image import Image
from imgseg.nn.training import TrainingBatch
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.segmentation.objects.network import compress_range
from imgseg.segmentation.objects.preprocessing import MAX_PLANES, normalise, shrink
from scripts.training.objects.clutter import letter_view
from scripts.training.objects.scenes import log_uniform, smooth_noise

# Diameters in a view. An object is to be found between the inner two, is background outside the
# outer two, and may be either in between.
_SPECK, _SMALLEST, _LARGEST, _GIANT = 1.8, 2.6, 48, 66
_USUAL = (11, 19)  # The diameters to which `objects` enlarges or shrinks a picture.
# The least and greatest deviation of the noise in the two copies of a view. Only the first plane
# gets it, because it would drown the faint differences of colour in the others.
_NOISE = (0.01, 0.06)


class Source(NamedTuple):
    """A labelled picture, preprocessed once so that many views can be drawn from it."""

    pyramid: list[Array]  # Planes, each half the size of the last.
    labels: Array
    diameters: Array  # Of each label.
    typical: float
    centres: Array  # Rows and columns of some pixels of objects.


def prepare(pixels: Array, labels: Array) -> Source:
    """Preprocess a picture as `objects` does, and measure its objects."""
    planes, _ = normalise(Image(pixels))
    pyramid = [planes]
    while min(pyramid[-1].shape[1:]) >= 32:
        pyramid.append(shrink(pyramid[-1], 2))
    diameters = 2 * np.sqrt(np.bincount(labels.ravel()) / np.pi)
    present = diameters[1:][diameters[1:] > 0]
    typical = float(np.quantile(present, 0.6)) if len(present) else _USUAL[1]
    centres = np.argwhere(labels)[::37]
    return Source(pyramid, labels.astype(np.int16), diameters, typical, centres)


def draw_batch(random: Generator, sources: Sequence[Source], side: int, far: bool) -> TrainingBatch:
    """Draw one square view from each source. With `far`, the views are strongly reduced.

    The batch holds each view twice in a row, with independent noise. The two targets are whether a
    pixel is inside an object, and how deep.
    """
    batch = TrainingBatch(
        *(np.zeros((len(sources), depth, side, side), np.float32) for depth in (MAX_PLANES, 2, 1))
    )
    for source, planes, targets, (weights,) in zip(sources, *batch, strict=True):
        factor = _far_factor(random, source, side) if far else _near_factor(random, source)
        axes, centre = _placement(random, source, side, factor)
        level = int(np.clip(np.log2(factor) + 0.35, 0, len(source.pyramid) - 1))
        labels = np.empty((side, side), np.int16)
        _warp(source.pyramid[level], source.labels, axes, centre, planes, labels, weights)
        _fill_targets(labels, source.diameters / factor, targets, weights)
        _augment(random, planes[: len(source.pyramid[0])])
        if len(source.pyramid[0]) == 1 and random.random() < 0.25:
            _add_false_colour(random, planes)
        if not far and random.random() < 0.08:
            letter_view(random, planes[0], labels)
    inputs, targets, weights = (array.repeat(2, axis=0) for array in batch)
    for pair in np.split(inputs[:, 0], len(sources)):
        pair += random.standard_normal(pair.shape, np.float32) * log_uniform(random, *_NOISE)
    return TrainingBatch(compress_range(inputs), targets, weights)


def _near_factor(random: Generator, source: Source) -> float:
    """Choose how many source pixels make one pixel of the view, mostly so that objects have a usual
    size.
    """
    draw = random.random()
    if draw < 0.55:
        size = np.clip(source.typical, *_USUAL) * np.exp(random.normal(0, 0.2))
    else:
        size = log_uniform(random, 4, 40) if draw < 0.93 else log_uniform(random, 40, 160)
    return max(source.typical / size, 0.35)


def _far_factor(random: Generator, source: Source, side: int) -> float:
    whole = min(source.labels.shape) / side
    return max(1.5, whole * 2 ** random.uniform(-1, 0.3))


def _placement(random: Generator, source: Source, side: int, factor: float) -> tuple[Array, Array]:
    """Choose a view's rotation, stretch and position.

    Returns the 2×2 matrix from view steps to source steps, and the view's centre in the source.
    """
    shape = np.array(source.labels.shape)
    turn = random.integers(4) * np.pi / 2
    if 1.4 * side * factor < shape.min() and random.random() < 0.6:
        turn = random.uniform(0, 2 * np.pi)
    stretch = np.exp(random.normal(0, 0.07))
    axes = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    axes *= factor * np.array([stretch, random.choice([-1, 1]) / stretch])
    reach = np.minimum(np.abs(axes).sum(axis=1) * side / 2, shape / 2)
    centre = random.uniform(0, shape)
    if len(source.centres) and random.random() < 0.6:
        centre = source.centres[random.integers(len(source.centres))] + random.uniform(
            -reach, reach
        )
    return axes, centre.clip(reach, shape - reach)


def _augment(random: Generator, planes: Array) -> None:
    """Change the contrast, the light, the colour and the noise."""
    count, side, _ = planes.shape
    if random.random() < 0.3:
        planes[0] = np.sign(planes[0]) * np.abs(planes[0]) ** np.exp(random.normal(0, 0.15))
    if count > 1:
        mixing = np.eye(count) + random.normal(0, 0.1, (count, count))
        mixing[1:] *= random.choice([-1, 1], (count - 1, 1)) * np.exp(random.normal(0, 0.4))
        if random.random() < 0.15:
            mixing[1:] = 0
        planes[:] = np.einsum("ab,byx->ayx", mixing.astype(np.float32), planes)
    if random.random() < 0.25:
        planes += random.standard_normal(planes.shape, np.float32) * random.uniform(0, 0.08)
    if random.random() < 0.25:
        steps = np.linspace(-1, 1, side, dtype=np.float32)
        offset, down, across = random.normal(0, [0.3, 0.1, 0.1])
        planes[0] += offset + down * steps[:, np.newaxis] + across * steps
    planes *= np.exp(random.normal(-0.1, 0.4))
    if random.random() < 0.05:
        planes[0] *= -1


def _add_false_colour(random: Generator, planes: Array) -> None:
    """Fill the empty planes of a grey view as if it had been tinted and then saved as a JPEG.

    Otherwise the network would learn that anything in those planes rules out fluorescence.
    """
    for plane in planes[1:]:
        grain = random.uniform(1, 3)
        plane += smooth_noise(random, len(plane), grain, grain) * log_uniform(random, 0.002, 0.03)
        plane += random.normal(0, 0.06) * planes[0].clip(-2, 2) ** 2


@kernel
def _warp(
    planes: Array,
    labels: Array,
    axes: Array,
    centre: Array,
    seen_planes: Array,
    seen_labels: Array,
    weights: Array,
) -> None:
    """Sample a view. What lies outside the source is its mirror image, and has no weight."""
    height, width = labels.shape
    _, rows, columns = planes.shape
    side = len(seen_labels)
    for i in range(side):
        for j in range(side):
            down, across = i + 0.5 - side / 2, j + 0.5 - side / 2
            y = centre[0] + axes[0, 0] * down + axes[0, 1] * across
            x = centre[1] + axes[1, 0] * down + axes[1, 1] * across
            weights[i, j] = 0 <= y < height and 0 <= x < width
            y, x = max(0, height - abs(height - abs(y))), max(0, width - abs(width - abs(x)))
            seen_labels[i, j] = labels[min(int(y), height - 1), min(int(x), width - 1)]
            y = min(max(y * rows / height - 0.5, 0), rows - 1.001)
            x = min(max(x * columns / width - 0.5, 0), columns - 1.001)
            top, left = int(y), int(x)
            y, x = y - top, x - left
            for k in range(len(planes)):
                upper = planes[k, top, left] * (1 - x) + planes[k, top, left + 1] * x
                lower = planes[k, top + 1, left] * (1 - x) + planes[k, top + 1, left + 1] * x
                seen_planes[k, i, j] = upper * (1 - y) + lower * y


@kernel(allocates=True)
def _fill_targets(labels: Array, diameters: Array, targets: Array, weights: Array) -> None:
    """Fill in each pixel's targets. Small objects and borders between objects weigh more."""
    side = len(labels)
    distances = _edge_distances(labels)
    deepest = np.zeros(len(diameters), np.float32)
    for y in range(side):
        for x in range(side):
            deepest[labels[y, x]] = max(deepest[labels[y, x]], distances[y, x])
    for y in range(side):
        for x in range(side):
            label = labels[y, x]
            diameter = diameters[label]
            if label == 0 or not _SPECK < diameter < _GIANT:
                continue
            if not _SMALLEST < diameter < _LARGEST:
                weights[y, x] = 0
            targets[0, y, x], targets[1, y, x] = 1, distances[y, x] / deepest[label]
            at_seam = False
            if distances[y, x] < 2:
                for row in range(max(y - 2, 0), min(y + 3, side)):
                    for column in range(max(x - 2, 0), min(x + 3, side)):
                        at_seam |= labels[row, column] != label and labels[row, column] != 0
            weights[y, x] *= min(max(20 / diameter, 0.8), 1.6) * (2 if at_seam else 1)


@kernel(allocates=True)
def _edge_distances(labels: Array) -> Array:
    """Return the chamfer distance from each object pixel to its object's edge. The view's border is
    no edge.
    """
    side = len(labels)
    distances = np.full((side, side), side, np.float32)
    for way in (1, -1):
        for y in range(side) if way == 1 else range(side - 1, -1, -1):
            for x in range(side) if way == 1 else range(side - 1, -1, -1):
                if labels[y, x] == 0:
                    continue
                for dy, dx, step in ((0, 1, 1.0), (1, 0, 1.0), (1, 1, 1.4), (1, -1, 1.4)):
                    row, column = y - way * dy, x - way * dx
                    if 0 <= row < side and 0 <= column < side:
                        same = labels[row, column] == labels[y, x]
                        before = distances[row, column] if same else -0.5
                        distances[y, x] = min(distances[y, x], before + step)
    return distances
