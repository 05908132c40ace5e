"""The table of the methods that work tile by tile, and the steps that follow any of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled import overlapping, survey
from imgseg.batch.tiled.grid import Store, StoredLabels, Tiles
from imgseg.batch.tiled.quadtree import Blocks, convert_thresholds, label_leaves
from imgseg.batch.tiled.residuals import Residuals, measure_residuals
from imgseg.batch.tiled.stitching import Components, RenumberedStore, sieve_tiles
from imgseg.core.image import Image
from imgseg.core.window import Window
from imgseg.features.points import FeatureMap, Points
from imgseg.io.rasters import Raster
from imgseg.labels.overlays import OverlayStyle
from imgseg.metrics.contingency import Numbering
from imgseg.metrics.fidelity import finite_or_none
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError
from imgseg.runtime.jit import kernel, unrolled
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Values, values_of
from imgseg.segmentation.kmeans.nearest import nearest_centres
from imgseg.segmentation.kmeans.pixels import Centers, fit_centres, label_pixels
from imgseg.segmentation.methods import KMEANS, MODEL, OBJECTS, QTD
from imgseg.segmentation.pipeline import Setting, named_features
from imgseg.segmentation.trained.model import read_model

_KMEANS_SAMPLE = 1 << 20  # Without a histogram of colours, k-means is fitted to this many pixels.


@dataclass(frozen=True)
class TiledLabels:
    """A label map in the scratch folder, with what a `Segmentation` would know about it."""

    labels: StoredLabels
    count: int  # The number of labels that occur.
    numbering: Numbering = Numbering.CLUSTERS
    style: OverlayStyle = OverlayStyle.OUTLINES
    report: Row = field(default_factory=dict)  # The method's own keys for the row of results.
    # The class of each pixel. This is `labels` itself, unless `connected` has split the classes.
    classes: StoredLabels | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    background: bool = False  # Whether label 0 is a background, and not only what is left out.
    # If `connected` has split the classes, this counts the components of each.
    components_by_class: Mapping[int, int] | None = None
    unsplit: "TiledLabels | None" = None  # If the classes were split, this is the map before that.
    within_tiles: bool = False  # If so, a segment that crosses a seam is alone in its tiles.
    residuals: Residuals | None = None  # These and PSNR's peak value are None until measured.
    peak: float | None = None

    @property
    def by_class(self) -> bool:
        return self.classes is self.labels


def _quadtree(tiles: Tiles, scene: Scene, values: Values) -> TiledLabels:
    threshold, blocks = values["threshold"], Blocks(values["min_block"], values.get("max_block"))
    [in_units], [limit], peak = convert_thresholds(tiles, scene, [threshold])
    labels, count, residuals = label_leaves(tiles, scene, limit, blocks)
    return TiledLabels(
        labels,
        count,
        style=OverlayStyle.MOSAIC,
        report={"threshold": in_units},
        within_tiles=True,
        residuals=residuals,
        peak=peak,
    )


def _kmeans(tiles: Tiles, scene: Scene, values: Values) -> TiledLabels:
    """Fit the centres to the summed histogram if there is one, and otherwise to a sample."""
    like, counts = survey.blank_of(scene), survey.count_colours(tiles, scene)
    if counts is None:
        packed, samples = None, survey.draw_sample(tiles, scene, _KMEANS_SAMPLE).samples
    else:
        packed = np.flatnonzero(counts)
        counts, samples = counts[packed], np.full((len(packed), like.channels), 255, np.uint8)
        for band in range(like.bands):
            samples[:, band] = packed >> 8 * band & 255
    if not len(samples):
        labels = tiles.new_store(np.uint8)
        return TiledLabels(labels, 0, report={"inertia": 0.0, "k": 0}, classes=labels)
    column = survey.as_column(like, samples)
    points = FeatureMap.of(column, named_features(values)).points(column)
    weights, rows = points.weights, points.rows[:, 0]
    if counts is not None:
        weights[rows] = counts
    scaling = points.feature_map.scaling_for(points.values, weights)
    feature_map = replace(points.feature_map, scaling=scaling)
    points = Points(scaling.apply(points.values), weights, np.empty((0, 0)), feature_map)
    centres, nearest = fit_centres(points, **values_of(KMEANS.options, values))
    labels = tiles.new_store(np.min_scalar_type(len(centres)))
    if packed is None:
        predict = partial(_predict_tile, scene, Centers(centres, feature_map), labels)
        inertia, residuals = sum(tiles.map("labelled", predict)), None
    else:
        table = np.zeros(256**like.bands, labels.dtype)
        table[packed] = nearest[rows] + 1
        np.save(path := tiles.new_path(".npy"), table)  # This is too large to send with each tile.
        tiles.map("labelled", partial(_look_up_tile, scene, path, labels))
        inertia = _inertia(points, centres, nearest)
        residuals = _residuals_of_colours(samples, weights[rows], nearest[rows], like)
    report = {"inertia": inertia, "k": len(centres) if values["k"] == "auto" else values["k"]}
    return TiledLabels(
        labels,
        len(centres),
        style=OverlayStyle.QUANTISED,
        report=report,
        classes=labels,
        residuals=residuals,
    )


def _inertia(points: Points, centres: Array, nearest: Array) -> float:
    gaps = (points.values[:, axis] - centres[nearest, axis] for axis in range(centres.shape[1]))
    return float(sum(np.einsum("n,n,n->", points.weights, each, each) for each in gaps))


def _residuals_of_colours(colours: Array, counts: Array, classes: Array, like: Image) -> Residuals:
    """Measure the residuals on the histogram, which saves a pass over the tiles."""
    areas, parts = np.maximum(np.bincount(classes, counts), 1), []
    for levels in colours.T[: like.bands]:  # Any alpha is opaque, so it has no error.
        errors = levels - np.rint(np.bincount(classes, counts * levels) / areas)[classes]
        squares = float(np.einsum("n,n,n->", counts, errors, errors))
        parts.append(Residuals(int(counts.sum()), squares, float(np.abs(errors).max())))
    return Residuals.total(parts)


def _predict_tile(scene: Scene, centers: Centers, labels: Store, window: Window) -> float:
    """Label a tile's pixels by their nearest centres, and return their part of the inertia."""
    if (image := scene.image(window)) is None:
        return 0.0
    points = centers.feature_map.points(image)
    nearest = nearest_centres(points.values, centers.values)
    labels.write(window, label_pixels(points, nearest + 1))
    return _inertia(points, centers.values, nearest)


def _look_up_tile(scene: Scene, table: Path, labels: Store, window: Window) -> None:
    if image := scene.image(window):
        classes = np.empty((window.height, window.width), labels.dtype)
        by_colour = np.asarray(np.load(table, mmap_mode="r"))
        _look_up_colours(image.samples, unrolled(image.bands), by_colour, classes)
        labels.write(window, classes if image.valid is None else classes * image.valid)


@kernel
def _look_up_colours(samples: Array, bands: Sized, table: Array, classes: Array) -> None:
    """Give each pixel the entry for its packed colour, without an array of the packed colours."""
    for y in range(classes.shape[0]):
        for x in range(classes.shape[1]):
            packed = np.uint64(0)
            for band in range(len(bands)):
                packed |= np.uint64(samples[y, x, band]) << np.uint64(8 * band)
            classes[y, x] = table[packed]


def _objects(tiles: Tiles, scene: Scene, values: Values) -> TiledLabels:
    labeller = overlapping.objects_labeller(tiles, scene, values)
    if labeller is None:
        return TiledLabels(tiles.new_store(np.uint8), 0, Numbering.OBJECTS, background=True)
    return _label_objects(tiles, scene, labeller, values)


def _label_objects(
    tiles: Tiles, scene: Scene, labeller: overlapping.Labeller, values: Values
) -> TiledLabels:
    labels, count = overlapping.label_objects(tiles, scene, labeller, values)
    return TiledLabels(labels, count, Numbering.OBJECTS, background=True)


def _model(tiles: Tiles, scene: Scene, values: Values) -> TiledLabels:
    model = values["model"]
    model = model if hasattr(model, "predict_part") else read_model(model)
    labeller = overlapping.model_labeller(tiles, scene, model)
    if model.kind == "objects":
        return _label_objects(tiles, scene, labeller, values)
    labels = overlapping.label_classes(tiles, scene, labeller, max(model.classes))
    return TiledLabels(
        labels,
        len(_present(tiles, labels)),
        Numbering.CLASSES,
        classes=labels,
        names=model.names,
        background=0 in model.classes,
    )


_TILED: Mapping[str, Callable[[Tiles, Scene, Values], TiledLabels]] = {
    QTD.name: _quadtree,
    KMEANS.name: _kmeans,
    OBJECTS.name: _objects,
    MODEL.name: _model,
}


def check_setting(setting: Setting) -> None:
    """Refuse the options that do not work tile by tile, whatever the picture."""
    values = setting.values
    for name in ("spatial", "texture"):
        if named_features(values).get(name):
            raise OptionError(f"`{name}` does not work tile by tile; use it on a `level` that fits")
    if setting.method is QTD and values["min_area"] > 1 and not values["connected"]:
        raise OptionError(
            "tile by tile, `min_area` on the blocks of qtd needs `connected`; "
            "add that, or use `min_block`"
        )


def check_method(setting: Setting, raster: Raster, max_pixels: int) -> None:
    """Refuse a method that needs the whole picture, and name a level that fits in memory."""
    if setting.method.name in _TILED:
        return
    fitting = [(at, w, h) for at, (w, h) in enumerate(raster.sizes) if w * h <= max_pixels]
    remedy = "choose a `window`, since no level is small enough"
    if fitting:
        at, width, height = fitting[0]
        remedy = f"choose `level={at}` ({width}×{height}), which is within the limit"
    raise OptionError(
        f"{setting.method.name} needs the whole picture, so it cannot work tile by tile; "
        f"use qtd, kmeans, objects or a model, or leave out `tiled` and {remedy}"
    )


def label_tiles(tiles: Tiles, scene: Scene, setting: Setting) -> TiledLabels:
    """Segment a scene by the setting's method, and apply `min_area` and `connected`."""
    values = setting.values
    found = _TILED[setting.method.name](tiles, scene, values)
    if values["min_area"] > 1 and found.numbering is not Numbering.OBJECTS:
        labels = sieve_tiles(tiles, found.labels, values["min_area"], drop=found.background)
        found = replace(
            found, labels=labels, classes=labels if found.by_class else None, residuals=None
        )
        if not values["connected"]:
            return _without_lost_classes(tiles, found)
    return _split(tiles, found) if values["connected"] else found


def measure_labels(tiles: Tiles, scene: Scene, found: TiledLabels) -> tuple[Row, Counter[int]]:
    """Return the PSNR and the largest error, and how many objects there are of each area."""
    residuals, areas = found.residuals, Counter[int]()
    if residuals is None:
        residuals, areas = measure_residuals(tiles, scene, found.labels, found.background)
    psnr, largest = residuals.fidelity(found.peak or survey.measure_peak(tiles, scene))
    return {"psnr": finite_or_none(psnr), "largest_error": largest}, areas


def _split(tiles: Tiles, found: TiledLabels) -> TiledLabels:
    """Give each connected component its own label."""
    components = Components(tiles, found.labels, found.by_class)
    return replace(
        found,
        labels=RenumberedStore(tiles, components.local, components.numbers),
        count=components.numbers.count,
        numbering=Numbering.OBJECTS if found.background else Numbering.CLUSTERS,
        style=OverlayStyle.MOSAIC if found.style is OverlayStyle.QUANTISED else found.style,
        components_by_class=components.by_class if found.by_class else None,
        unsplit=found if found.by_class else None,
        within_tiles=False,
        residuals=None,
    )


def _without_lost_classes(tiles: Tiles, found: TiledLabels) -> TiledLabels:
    """Count the classes that the sieve left, and close the gaps unless their numbers are fixed."""
    labels, present = found.labels, _present(tiles, found.labels)
    if len(present) == found.count:
        return found
    notice(
        f"`min_area` leaves {len(present):,} of the {found.count:,} classes, "
        "since the rest have only smaller connected components; lower it to keep them"
    )
    if found.numbering is not Numbering.CLASSES:
        labels = store = tiles.new_store(np.min_scalar_type(len(present)))
        tiles.map("numbered", partial(_close_gaps, found.labels, store, present))
        found.labels.discard()
    return replace(found, labels=labels, classes=labels, count=len(present))


def _close_gaps(old: StoredLabels, new: Store, present: Array, window: Window) -> None:
    if not old.is_empty(window):
        new.write(window, np.searchsorted(present, old.read(window), "right"))


def _present(tiles: Tiles, labels: StoredLabels) -> Array:
    """List the classes other than 0 that occur."""
    return np.setdiff1d(np.concatenate(tiles.map("counted", partial(_distinct, labels))), [0])


def _distinct(labels: StoredLabels, window: Window) -> Array:
    if labels.is_empty(window):
        return np.empty(0, labels.dtype)
    tile = labels.read(window).ravel()
    return np.unique(np.append(tile[:1], tile[1:][tile[1:] != tile[:-1]]))
