"""The outputs of a run by tiles: the label map, a reduced overlay, the summary and the scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, Tiles, folder_of, save
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.batch.tiled.survey import Reduction, reduce_scene
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap, as_labels, signed_labels
from imgseg.core.metadata import Metadata, system_of
from imgseg.core.window import Window
from imgseg.io.derived import as_overlay
from imgseg.io.label_maps import labels_of_image, tiff_labels
from imgseg.io.rasters import Raster, at_size
from imgseg.io.tiff.pyramids import EncodedTile, encode_tiles, write_pyramid
from imgseg.io.write import encode_image
from imgseg.labels.overlays import draw_overlay
from imgseg.labels.segments import relabel_sequential
from imgseg.labels.summary import Class, Coverage, Summary, summarise, total_coverage
from imgseg.metrics.contingency import (
    ContingencyTable,
    LabelPair,
    Numbering,
    contingency,
    scored_pixels,
    sum_tables,
)
from imgseg.metrics.families import DEFAULT_FAMILY, FAMILIES
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.pipeline import Scoring

_STORED_SIDE = 512  # The side of a tile or a chunk in the label map that is written.
_OVERLAY_SIDE = 2048
_TABLES_AT_ONCE = 64  # The contingency tables of this many tiles are added together.


# The label map.


def write_tiff(tiles: Tiles, labels: Store, metadata: Metadata) -> Path:
    """Write the labels to a TIFF in the scratch folder, with overviews down to a single tile."""
    side, levels = min(_STORED_SIDE, tiles.side), [tiles]
    while max(levels[-1].whole) > side:
        levels.append(levels[-1].halved())
    stores = [labels, *(each.new_store(labels.dtype, tiles.side // 2) for each in levels[1:])]

    def encoded(level: Tiles, store: Store, halved: Store | None) -> Iterator[EncodedTile]:
        for each in level.map("written", partial(_encode_tile, store, halved, side)):
            yield from each

    like, path = tiff_labels(np.zeros((1, 1), labels.dtype), metadata), tiles.new_path(".tif")
    sizes = [(each.whole.width, each.whole.height) for each in levels]
    write_pyramid(path, like, sizes, side, map(encoded, levels, stores, [*stores[1:], None]))
    return path


def _encode_tile(
    store: Store, halved: Store | None, side: int, window: Window
) -> list[EncodedTile]:
    """Compress a tile, and pass every other row and column on to the next overview."""
    labels = store[window.slices]
    if halved is not None:
        save(halved, Reduction(2).place(window), labels[::2, ::2])
    return encode_tiles(labels, window, side)


def write_zarr(tiles: Tiles, labels: Store, metadata: Metadata) -> Path:
    """Write the labels to a Zarr array in the scratch folder, with their place as attributes."""
    attributes: dict[str, Any] = {}
    if metadata.transform:
        system = system_of(metadata.geotags)
        attributes |= {"transform": list(metadata.transform), "crs": system and system.to_wkt()}
    if metadata.pixel_size:
        attributes["pixel_size"] = metadata.pixel_size._asdict()
    array = tiles.new_store(
        labels.dtype, compressors="auto", dimension_names=("y", "x"), attributes=attributes
    )
    tiles.do("written", partial(_copy_tile, labels, array))
    return folder_of(array)


def _copy_tile(source: Store, target: Store, window: Window) -> None:
    save(target, window, source[window.slices])


# The overlay.


def encode_overlay(
    tiles: Tiles, scene: Scene, found: TiledLabels, file_format: str, fill: bool
) -> bytes:
    """Draw the segments on a copy of the picture that has only every few rows and columns."""
    reduction = Reduction.to_fit(scene.whole, _OVERLAY_SIDE)
    image = reduce_scene(tiles, replace(scene, mask=None), reduction)
    labels = np.zeros((image.height, image.width), found.labels.dtype)
    parts = tiles.map("drawn", partial(_reduce_labels, found.labels, reduction))
    for window, part in zip(tiles.windows, parts, strict=True):
        labels[reduction.place(window).slices] = part
    numbers = (
        labels.astype(np.int32) if labels.max() <= labels.size else relabel_sequential(labels)[0]
    )
    size = image.width, image.height
    covered = size[0] * reduction.step, size[1] * reduction.step
    image = replace(image, metadata=at_size(image.metadata, covered, size))
    pixels = draw_overlay(image, numbers, found.style, fill, numbers=False)
    return encode_image(as_overlay(image, pixels, file_format), file_format)


def _reduce_labels(labels: Store, reduction: Reduction, window: Window) -> Array:
    return reduction.of(window, labels[window.slices])


# The summary.


def summarise_tiles(tiles: Tiles, scene: Scene, found: TiledLabels) -> Summary:
    """Return the summary of the whole label map, which adds up the areas in its tiles."""
    whole, unit, classes = Coverage(), None, dict[Class, Coverage]()
    for part in filter(None, tiles.map("summarised", partial(_summarise_tile, scene, found))):
        whole, unit = total_coverage([whole, part.whole]), unit or part.unit
        for owner, each in part.classes.items():
            classes[owner] = total_coverage([classes.get(owner, Coverage()), each])
    counts = {1: found.count} if found.classes is None else found.patches
    for (number, name), each in classes.items():
        count = min(each.segments, 1) if counts is None else counts.get(number, 0)
        classes[number, name] = each._replace(segments=count)
    return Summary(whole._replace(segments=found.count), classes, unit, found.patches is not None)


def _summarise_tile(scene: Scene, found: TiledLabels, window: Window) -> Summary | None:
    if (image := scene.image(window)) is None:
        return None
    if found.classes is None:
        classes, names = np.sign(found.labels[window.slices]), {1: DEFAULT_CLASS}
    else:
        classes, names = found.classes[window.slices], dict(found.names)
    return summarise(LabelMap(classes, names=names, by_class=True), image.valid, image.metadata)


# The scores.


def score_tiles(
    tiles: Tiles,
    scene: Scene,
    found: TiledLabels,
    truth: Raster,
    scoring: Scoring,
    names: Mapping[int, str],
) -> Row:
    """Score the labels against a truth, from the sum of the tiles' contingency tables."""
    tables: list[ContingencyTable] = []
    unscored = False
    count = partial(_count_tile, scene, found.labels, truth, scoring.ignore)
    for table, has_unscored in tiles.map("scored", count):
        tables += [table] if table else []
        tables = [sum_tables(tables)] if len(tables) > _TABLES_AT_ONCE else tables
        unscored |= has_unscored
    if not tables:
        raise InputError("no pixel is left to score: all are ignored or left out")
    default = {Numbering.OBJECTS: ["objects"], Numbering.CLASSES: ["classes"]}
    families = default.get(found.numbering, []) if scoring.families is None else scoring.families
    if unscored and "objects" in families:
        raise InputError("objects that lie on ignored pixels cannot be scored tile by tile")
    nothing = np.empty((0, 0), np.int64)
    pair = LabelPair(
        nothing, nothing, None, scoring.ignore, found.numbering, {**found.names, **names}
    )
    vars(pair)["table"] = sum_tables(tables)
    row: Row = {}
    for name, family in FAMILIES.items():
        if name == DEFAULT_FAMILY or name in families:
            row.update(family.function([pair])._asdict())
    return row


def _count_tile(
    scene: Scene, labels: Store, truth: Raster, ignore: Sequence[int], window: Window
) -> tuple[ContingencyTable | None, bool]:
    """Return a tile's contingency table, and whether any labelled pixel is left out of it."""
    if (image := scene.image(window)) is None:
        return None, False
    found = signed_labels(labels[window.slices]).ravel()
    true = as_labels(labels_of_image(truth.read(scene.in_raster(window))))
    kept = scored_pixels(true, image.valid, ignore)
    if kept is None:
        return contingency(found, signed_labels(true).ravel(), None), False
    table = contingency(found, signed_labels(true).ravel(), kept.ravel()) if kept.any() else None
    return table, bool(found[~kept.ravel()].any())
