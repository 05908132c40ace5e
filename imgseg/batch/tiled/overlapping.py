"""The methods that look at a pixel's surroundings, which are `objects` and trained models.

Each tile is segmented with a margin around it, at the scale and contrast of the whole picture, and
keeps only its own pixels. Two pieces that meet at a seam are joined if both tiles saw their object
continue across it. A seam therefore cuts no object, even one that is larger than the margin.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, Tiles
from imgseg.batch.tiled.stitching import (
    Numbers,
    Pieces,
    RenumberedStore,
    Seams,
    describe_pieces,
    edges_of,
)
from imgseg.batch.tiled.survey import (
    PixelSample,
    Reduction,
    as_column,
    blank_of,
    draw_sample,
    reduce_scene,
)
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.labels.components import sieve
from imgseg.labels.segments import look_up
from imgseg.nn.unet import GRID
from imgseg.runtime.arrays import Array
from imgseg.runtime.options import Values
from imgseg.segmentation.objects import preprocessing
from imgseg.segmentation.objects.detection import Detector, Estimates
from imgseg.segmentation.trained import normalisation
from imgseg.segmentation.trained.model import Model

# This margin, in the network's pixels, covers its receptive field and a large object.
_OBJECT_MARGIN = 128
# Windows start at multiples of this, so that the network pools the same pixels in all of them.
_OBJECT_GRID = 64
_GRID_TRIES = 10  # If the grid's step is fractional, the best of this many multiples is used.
_OVERVIEW_SIDE = 2048  # The polarity and the limits of the contrast come from a copy of this size.
_PROBES, _PROBE_SIDE = 5, 768  # The objects' size is measured in this many squares of this side.


class Labeller(NamedTuple):
    """A function that labels a window of the picture, and the surroundings that it needs."""

    label: Callable[[Image, Window], Array]
    margin: int
    grid: tuple[float, float]  # A window starts and ends at multiples of these, across and down.

    def around(self, scene: Scene, window: Window) -> tuple[Array, Image, Window] | None:
        """Label a tile with its margin. Return the labels, their image and the tile within them."""
        corners = map(_on_grid, window.widened(self.margin), self.grid * 2, (-1, -1, 1, 1))
        outer = Window(*corners).overlap(scene.whole)
        if (image := scene.image(outer)) is None:
            return None
        return self.label(image, outer), image, window.relative_to(outer)


def _on_grid(place: int, step: float, direction: int) -> int:
    """Move a coordinate in this direction to a multiple of `step` that is near a whole pixel."""
    multiples = direction * step * (math.ceil(direction * place / step) + np.arange(_GRID_TRIES))
    return round(float(multiples[np.abs(multiples - multiples.round()).argmin()]))


def model_labeller(tiles: Tiles, scene: Scene, model: Model) -> Labeller:
    """Measure the contrast of the whole picture, and return a labeller that applies the model."""
    like = blank_of(scene)
    if like.bands == model.bands:  # Otherwise `levels_for` raises, so no sample is needed.
        samples = draw_sample(tiles, scene, normalisation.SAMPLE_SIZE).samples
        like = as_column(like, samples) if len(samples) else like
    levels = model.normalisation.levels_for(like)
    margin = model.margin * (2 if model.kind == "objects" else 1)
    return Labeller(partial(_apply_model, model, levels), margin, (model.grid,) * 2)


def _apply_model(model: Model, levels: normalisation.Levels, image: Image, window: Window) -> Array:
    return model.predict_part(image, levels).labels


def objects_labeller(tiles: Tiles, scene: Scene, values: Values) -> Labeller | None:
    """Estimate the contrast and the objects' size, or return None if no pixel is valid."""
    sample, whole = draw_sample(tiles, scene, preprocessing.SAMPLE_SIZE), scene.whole
    if not len(sample.y):
        return None
    reduction = Reduction.to_fit(whole, _OVERVIEW_SIDE)
    overview = reduce_scene(tiles, scene, reduction)
    if overview.valid is not None and not overview.valid.any():
        # The valid pixels all lie between the rows and columns that were kept.
        cells = sample.y // reduction.step, sample.x // reduction.step
        pixels, valid = overview.pixels.copy(), overview.valid.copy()
        pixels[cells], valid[cells] = sample.samples, True
        overview = replace(overview, pixels=pixels, mask=valid)
    given = None
    if reduction.step > 1:
        y, x = _coordinates(whole, whole)
        given = sample.samples[:, : overview.bands], y[sample.y], x[sample.x]
    _, fitted = preprocessing.normalise(overview, values["polarity"], given)
    detection = _Detection(fitted, whole, values["polarity"] != "auto", values["sensitivity"])
    diameter = None if values["diameter"] == "auto" else float(values["diameter"])
    probes = _probes(sample, whole, diameter) if given else [whole]
    estimate = partial(detection.estimate, scene, diameter)
    found = sorted(tiles.map_items("probed", estimate, probes))
    found = [each for each in found if each.brightness] or found
    estimates = found[(len(found) - 1) // 2]._replace(
        brightness=float(np.median([each.brightness for each in found])),
        confidence=float(np.median([each.confidence for each in found])),
    )
    estimates.warn_if_doubtful()
    margin = min(math.ceil(_OBJECT_MARGIN * max(estimates.factor, 1)), _OVERVIEW_SIDE // 2)
    grid: tuple[float, float] = _OBJECT_GRID, _OBJECT_GRID
    if estimates.factor > 1:  # A tile must be shrunk onto the same pixels as the whole picture.
        across, down = (side / max(round(side / estimates.factor), 1) for side in whole[2:])
        grid = across * GRID, down * GRID
    return Labeller(partial(detection.label, estimates), margin, grid)


def _coordinates(window: Window, whole: Window) -> tuple[Array, Array]:
    """Return the positions of a window's rows and columns, where the picture spans −1 to 1."""
    rows, columns = window.slices
    return np.linspace(-1, 1, whole.height)[rows], np.linspace(-1, 1, whole.width)[columns]


def _probes(sample: PixelSample, whole: Window, diameter: float | None) -> list[Window]:
    """Choose squares around sampled pixels that stand out, since much of a slide is empty."""
    distances = np.abs(sample.samples - np.median(sample.samples, axis=0)).max(axis=1)
    chosen = np.flatnonzero(distances >= np.quantile(distances, 0.98))[:_PROBES]
    side = min(max(_PROBE_SIDE, round(8 * (diameter or 0))), _OVERVIEW_SIDE)
    x = (sample.x[chosen] - side // 2).clip(0, max(whole.width - side, 0)).tolist()
    y = (sample.y[chosen] - side // 2).clip(0, max(whole.height - side, 0)).tolist()
    return [Window(a, b, a + side, b + side).overlap(whole) for a, b in zip(x, y, strict=True)]


class _Detection(NamedTuple):
    """The `objects` method, for windows of one picture."""

    fitted: preprocessing.PlaneMapping
    whole: Window
    only_bright: bool
    sensitivity: float

    def estimate(self, scene: Scene, diameter: float | None, window: Window) -> Estimates:
        image = scene.image(window)
        assert image is not None  # The window was chosen around a valid pixel.
        return self._detector(image, window).estimate(diameter)

    def label(self, estimates: Estimates, image: Image, window: Window) -> Array:
        labels = self._detector(image, window).labels(estimates, self.sensitivity)
        return labels if image.valid is None else labels * image.valid

    def _detector(self, image: Image, window: Window) -> Detector:
        planes = self.fitted.apply(image, *_coordinates(window, self.whole))
        return Detector(planes, self.only_bright)


def label_classes(tiles: Tiles, scene: Scene, labeller: Labeller, highest: int) -> Store:
    """Label every tile with class numbers, which need no joining."""
    labels = tiles.new_store(np.min_scalar_type(highest))
    tiles.map("labelled", partial(_classify_tile, scene, labeller, labels))
    return labels


def _classify_tile(scene: Scene, labeller: Labeller, labels: Store, window: Window) -> None:
    if found := labeller.around(scene, window):
        labels.write(window, found[0][found[2].slices])


def label_objects(
    tiles: Tiles, scene: Scene, labeller: Labeller, values: Values
) -> tuple[RenumberedStore, int]:
    """Label and count the objects, without those that the options leave out."""
    local = tiles.new_store(np.int32)
    most = min(values.get("max_area") or math.inf, scene.whole.width * scene.whole.height)
    limits = values["min_area"], most, values.get("drop_border", False)
    pieces = tiles.map("labelled", partial(_detect_tile, scene, labeller, local, *limits))
    seams = Seams(tiles, pieces)
    kept = (values["min_area"] <= seams.areas) & (seams.areas <= most)
    numbers = Numbers(tiles, pieces, seams.groups, kept)
    return RenumberedStore(tiles, local, numbers), numbers.count


def _detect_tile(
    scene: Scene,
    labeller: Labeller,
    local: Store,
    min_area: int,
    max_area: float,
    drop_border: bool,
    window: Window,
) -> Pieces:
    """Store a tile's objects, numbered in raster order, and report those that cross its edges."""
    if not (found := labeller.around(scene, window)):
        return Pieces.of_empty(window)
    labels, image, inner = found
    # A piece that is as large as the margin may go on beyond it, so it is judged after joining.
    if min_area > 1:
        labels = sieve(labels, min(min_area, labeller.margin), drop=True)
    own = labels[inner.slices]
    areas = np.bincount(own.ravel()).astype(float)
    if drop_border:  # An infinite area exceeds `max_area`, so the whole object is dropped.
        inside = np.ones(labels.shape, bool) if image.valid is None else image.valid
        areas[own[~scipy.ndimage.binary_erosion(inside)[inner.slices]]] = math.inf
    framed = np.pad(labels, 1)[inner.y0 : inner.y1 + 2, inner.x0 : inner.x1 + 2]
    edges = [
        edge * (edge == beyond[1:-1])
        for edge, beyond in zip(edges_of(own), edges_of(framed), strict=True)
    ]
    kept = (min_area <= areas) & (areas <= max_area)
    kept[np.concatenate(edges)] = True
    starts = own[(np.diff(own, axis=1, prepend=np.int32(0)) != 0) & (own > 0)]
    present, firsts = np.unique(starts[kept[starts]], return_index=True)
    old = np.append(0, present[firsts.argsort()])
    new = np.zeros(len(areas), np.int32)
    new[old] = np.arange(len(old))
    local.write(window, own := look_up(new, own))
    return describe_pieces(
        own, [new[edge] for edge in edges], areas[old], np.ones(len(old), np.int8)
    )
