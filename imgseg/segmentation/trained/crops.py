"""Draws training batches: random crops around labelled pixels, with augmentation.

Each crop is turned by any angle, mirrored, rescaled, and changed in brightness, contrast and
colour, so that a few pictures stand for many. Rare classes are visited more often than their area
would warrant.

The warp is a kernel because `scipy.ndimage.affine_transform` would take a fifth as long as the
training step itself, on one thread while the others wait.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from imgseg.nn.training import TrainingBatch
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.segmentation.trained.examples import (
    Example,
    count_codes,
    object_diameters,
    points_by_class,
)
from imgseg.segmentation.trained.normalisation import resize

SIDE = 96  # The side of a crop, in the network's pixels.

# These are the standard deviations of the random changes to a crop. For a change that is a factor,
# such as the zoom, it is the standard deviation of the factor's logarithm.
_ZOOM, _STRETCH = 0.33, 0.08
_CONTRAST, _BRIGHTNESS, _CURVE, _TINT, _MIXING = 0.25, 0.3, 0.1, 0.15, 0.08
_SATURATION, _SHADING = 0.35, 0.4
_MAX_NOISE = 0.12

_BALANCED_SHARE = 0.6  # This share of the crops choose their class evenly, and the rest by area.
_RARE_SHARE = 0.02  # A class with less of a batch, such as a crack, always gets extra weight.
# An object's depth saturates this many of the network's pixels from its edge. A large object is
# then one plateau, whatever its shape, and the network need not see all of it.
_FULL_DEPTH = 10
_UNIT_WEIGHT = 32  # The byte that stands for a pixel's weight of 1.


class Canvas(NamedTuple):
    """A training picture with its targets, ready to be cropped. Their resolutions may differ."""

    planes: Array  # P×h×w float32: the network's input.
    # L×H×W uint8: the training targets. The first map is 0 where a pixel is unlabelled, and
    # otherwise 1 plus the index of its class. Objects have two more: each pixel's depth and weight.
    maps: Array
    scale: float  # The number of the network's pixels for each pixel of `maps`.


def target_maps(example: Example, scale: float) -> Array:
    """Return a picture's training targets as L×H×W uint8 maps.

    The first is its labels. For objects, two more hold each pixel's depth within its object and its
    weight in the loss. `scale` is the number of the network's pixels for each of the picture's.
    """
    objects = example.objects
    if objects is None:
        return example.codes[np.newaxis].copy()
    cross = scipy.ndimage.generate_binary_structure(2, 1)
    edge = _dilate(objects, cross) != scipy.ndimage.grey_erosion(objects, footprint=cross)
    distances = scipy.ndimage.distance_transform_edt(~edge) + 0.5
    distances = np.minimum(distances, _FULL_DEPTH / scale)
    diameters = object_diameters(example) * scale
    deepest = np.full(len(diameters), 0.5)
    np.maximum.at(deepest, objects.ravel(), distances.ravel())
    depths = 255 * distances / deepest[objects] * (objects > 0)
    # Small objects count as much as large ones in a score, so their pixels get more weight. So do
    # the seams between objects, on which it depends whether they are told apart.
    by_object = np.append(1, np.clip(20 / diameters[1:], 0.8, 2.5))
    near = np.ones((2 * max(1, round(2 / scale)) + 1,) * 2, bool)
    highest, lowest = (
        _dilate(objects, near),
        _dilate((len(diameters) - objects) * (objects > 0), near),
    )
    seams = (highest > 0) & (highest != len(diameters) - lowest)
    weights = _UNIT_WEIGHT * by_object[objects] * (1 + seams)
    return np.stack([example.codes, depths.astype(np.uint8), weights.astype(np.uint8)])


def _dilate(labels: Array, footprint: Array) -> Array:
    dilated: Array = scipy.ndimage.grey_dilation(labels, footprint=footprint)
    return dilated


class CropSampler:
    """Draws random crops around the pictures' labelled pixels, of which there must be some."""

    def __init__(self, canvases: Sequence[Canvas], classes: int) -> None:
        self._canvases, self._classes = canvases, classes
        self._points = [points_by_class(each.maps[0], classes) for each in canvases]
        counts = np.array([count_codes(each.maps[0], classes) for each in canvases])
        totals = counts.sum(axis=0)
        evenly, by_area = (totals > 0) / np.count_nonzero(totals), totals / totals.sum()
        # The square root keeps one large picture from crowding out the others.
        within_class = np.sqrt(counts) / np.maximum(np.sqrt(counts).sum(axis=0), 1)
        shares = within_class * (_BALANCED_SHARE * evenly + (1 - _BALANCED_SHARE) * by_area)
        self._cumulative = np.cumsum(shares)

    def draw_point(self, random: Generator) -> tuple[Canvas, Array]:
        """Choose a labelled pixel at random, and return its picture and its centre as (y, x)."""
        at = np.searchsorted(self._cumulative, random.random() * self._cumulative[-1], "right")
        picture, index = divmod(int(at), self._classes)
        points = self._points[picture][index]
        return self._canvases[picture], points[:, random.integers(points.shape[1])] + 0.5

    def draw(self, random: Generator, count: int) -> tuple[Array, Array]:
        """Return `count` augmented crops, as N×P×H×W network inputs and N×L×H×W targets."""
        crops = []
        for _ in range(count):
            canvas, point = self.draw_point(random)
            axes = random_axes(random) * np.exp(random.normal(0, _ZOOM)) / canvas.scale
            centre = point + axes @ random.uniform(-0.35 * SIDE, 0.35 * SIDE, 2)
            planes, maps = crop(canvas, axes, centre, SIDE)
            crops.append((_vary_colours(random, planes), maps))
        all_planes, all_maps = zip(*crops, strict=True)
        return np.stack(all_planes), np.stack(all_maps)


def random_axes(random: Generator) -> Array:
    """Return a 2×2 matrix that turns, stretches a little, and half of the time mirrors."""
    # A turn by a right angle keeps the picture sharp, and its edges where they are in use.
    turn = random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.integers(4) * np.pi / 2
    stretch, mirror = np.exp(random.normal(0, _STRETCH)), 2 * random.integers(2) - 1
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    axes: Array = rotation * [stretch, mirror / stretch]
    return axes


def crop(canvas: Canvas, axes: Array, centre: Array, side: int) -> tuple[Array, Array]:
    """Resample a square of `side` pixels from a picture, and return its inputs and targets.

    `centre` is (y, x) in the pixels of the targets. The columns of the 2×2 `axes` are the (y, x)
    steps through the picture for one pixel down, and one pixel across, in the square.
    """
    planes = np.empty((len(canvas.planes), side, side), np.float32)
    maps = np.empty((len(canvas.maps), side, side), np.uint8)
    _warp(canvas.planes, canvas.maps, axes, centre, planes, maps)
    return planes, maps


def class_batch(planes: Array, maps: Array, classes: int, balance: float) -> TrainingBatch:
    """Turn crops into a training batch, with one-hot targets and a loss weight for each pixel.

    With a `balance` of 1, every class has about the same total weight. With 0, every pixel has the
    same weight, except that those of very rare classes get more.
    """
    codes = maps[:, :1]
    targets = codes == np.arange(1, classes + 1, dtype=np.uint8)[:, np.newaxis, np.newaxis]
    counts = np.count_nonzero(targets, axis=(0, 2, 3))
    # The added term keeps a few stray pixels of a class from weighing as much as a whole class.
    weights = np.append(0, (counts + 0.05 * counts.mean() + 1) ** -balance)
    if not balance:
        weights[1:] *= np.sqrt(_RARE_SHARE * counts.sum() / (counts + 1)).clip(1, 10)
    weights /= max(weights[1:] @ counts, 1e-9)
    return TrainingBatch(planes, targets.astype(np.float32), weights.astype(np.float32).take(codes))


def object_batch(planes: Array, maps: Array) -> TrainingBatch:
    """Make a batch whose targets are whether each pixel is inside an object, and how deep."""
    codes, depths, weights = maps.swapaxes(0, 1)
    targets = np.stack([codes == 2, depths / np.float32(255)], axis=1)
    return TrainingBatch(planes, targets, (weights * (codes > 0)).astype(np.float32)[:, np.newaxis])


def _vary_colours(random: Generator, planes: Array) -> Array:
    """Change the tone curve, contrast, colour, brightness, shading and noise of a crop."""
    count = len(planes)
    bounded = planes[0].clip(-2, 2)
    planes[0] += np.float32(random.normal(0, _CURVE)) * (bounded * bounded - 1)
    mixing = np.eye(count) + random.normal(0, _MIXING / count**0.5, (count, count))
    mixing *= np.exp(random.normal(0, _CONTRAST))
    mixing[1:] *= np.exp(random.normal(0, _SATURATION))
    offsets = random.normal(0, [_BRIGHTNESS] + [_TINT] * (count - 1))
    varied: Array = np.einsum("ab,byx->ayx", mixing.astype(np.float32), planes)
    varied += offsets.astype(np.float32)[:, np.newaxis, np.newaxis]
    if random.random() < 0.5:
        varied[0] += resize(random.standard_normal((3, 3), np.float32) * _SHADING, SIDE / 3)
    if random.random() < 0.25:
        varied += random.standard_normal(planes.shape, np.float32) * random.uniform(0, _MAX_NOISE)
    return varied


@kernel
def _warp(
    planes: Array, maps: Array, axes: Array, centre: Array, crop_planes: Array, crop_maps: Array
) -> None:
    """Sample the planes bilinearly, and the maps at the nearest pixel.

    Beyond its edges the picture is mirrored, and is unlabelled.
    """
    _, height, width = maps.shape
    _, rows, columns = planes.shape
    side = crop_maps.shape[1]
    for i in range(side):
        for j in range(side):
            down, across = i + 0.5 - side / 2, j + 0.5 - side / 2
            y = centre[0] + axes[0, 0] * down + axes[0, 1] * across
            x = centre[1] + axes[1, 0] * down + axes[1, 1] * across
            inside = 0 <= y < height and 0 <= x < width
            for k in range(len(maps)):
                crop_maps[k, i, j] = maps[k, int(y), int(x)] if inside else 0
            y = max((height - abs(height - abs(y))) * (rows / height) - 0.5, 0)
            x = max((width - abs(width - abs(x))) * (columns / width) - 0.5, 0)
            top, left = int(y), int(x)
            bottom, right = min(top + 1, rows - 1), min(left + 1, columns - 1)
            y, x = y - top, x - left
            for k in range(len(planes)):
                upper = planes[k, top, left] * (1 - x) + planes[k, top, right] * x
                lower = planes[k, bottom, left] * (1 - x) + planes[k, bottom, right] * x
                crop_planes[k, i, j] = upper * (1 - y) + lower * y
