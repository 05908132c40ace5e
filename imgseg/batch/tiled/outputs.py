"""The outputs of a run by tiles: the label map, a reduced overlay, the summary and the scores."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, Tiles, file_of
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.batch.tiled.survey import Reduction, reduce_scene
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap, as_labels, signed_labels
from imgseg.core.metadata import Metadata, system_of
from imgseg.core.window import Window
from imgseg.io.derived import as_overlay
from imgseg.io.files import Content
from imgseg.io.label_maps import labels_of_image, tiff_labels
from imgseg.io.rasters import Raster, at_size
from imgseg.io.tiff.pyramids import encode_tiles, pyramid_header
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


def encode_tiff(tiles: Tiles, labels: Store, metadata: Metadata) -> Content:
    """Compress the labels for a TIFF with overviews, and return a function that writes the file.

    The workers leave the compressed tiles in the scratch folder, so writing is a plain copy.
    """
    side, sizes = min(_STORED_SIDE, tiles.side), [tiles.whole[2:]]
    while max(sizes[-1]) > side:
        sizes.append(tiles.reduced(2 ** len(sizes)).whole[2:])
    # One step makes all the levels in which a tile still covers whole tiles of the TIFF.
    per_step = (tiles.side // side).bit_length()
    store, index, files = labels, [], []
    for first in range(0, len(sizes), per_step):
        levels, folder = range(first, min(first + per_step, len(sizes))), tiles.new_folder()
        following = tiles.reduced(2**per_step)
        reduced = following.new_store(labels.dtype, side // 2) if levels.stop < len(sizes) else None
        listed = tiles.map("encoded", partial(_encode_tile, store, reduced, levels, side, folder))
        index += listed
        files += [
            file_of(folder, at) for at, rows in zip(tiles.windows, listed, strict=True) if len(rows)
        ]
        tiles, store = following, reduced or store
    like = tiff_labels(np.zeros((1, 1), labels.dtype), metadata)
    return partial(_concatenate, pyramid_header(like, sizes, side, np.vstack(index)), files)


def _encode_tile(
    store: Store, reduced: Store | None, levels: range, side: int, folder: Path, window: Window
) -> Array:
    """Compress a tile at several levels, and pass on its share of the level after those.

    Returns the level, row, column and length of each piece of the file that it leaves in `folder`.
    """
    index = []
    if not store.is_empty(window):
        labels, place = store.read(window), window
        with file_of(folder, window).open("wb") as file:
            for level in levels:
                for row, column, data in encode_tiles(labels, place, side):
                    index.append((level, row, column, file.write(data)))
                labels, place = labels[::2, ::2], Reduction(2).place(place)
        if reduced:
            reduced.write(place, labels)
    return np.array(index, np.int64).reshape(-1, 4)


def _concatenate(header: bytes, paths: Sequence[Path], file: BinaryIO) -> None:
    file.write(header)
    for path in paths:
        with path.open("rb") as part:
            shutil.copyfileobj(part, file)
        path.unlink()  # The disk then never holds the whole file twice.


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
    tiles.map("written", partial(_copy_tile, labels, array))
    return array.folder


def _copy_tile(source: Store, target: Store, window: Window) -> None:
    if not source.is_empty(window):
        target.write(window, source.read(window))


# The overlay.


def encode_overlay(
    tiles: Tiles, scene: Scene, found: TiledLabels, file_format: str, fill: bool
) -> bytes:
    """Draw the segments on a copy of the picture that has only every few rows and columns."""
    reduction = Reduction.to_fit(scene.whole, _OVERLAY_SIDE)
    image = reduce_scene(tiles, replace(scene, mask=None), reduction)
    labels = np.zeros((image.height, image.width), found.labels.dtype)

    def receive(index: int, part: Array | int) -> None:
        labels[reduction.place(tiles.windows[index]).slices] = part

    tiles.stream("drawn", partial(_reduce_labels, found.labels, reduction), receive)
    numbers = (
        labels.astype(np.int32) if labels.max() <= labels.size else relabel_sequential(labels)[0]
    )
    size = image.width, image.height
    covered = size[0] * reduction.step, size[1] * reduction.step
    image = replace(image, metadata=at_size(image.metadata, covered, size))
    pixels = draw_overlay(image, numbers, found.style, fill, numbers=False)
    return encode_image(as_overlay(image, pixels, file_format), file_format)


def _reduce_labels(labels: Store, reduction: Reduction, window: Window) -> Array | int:
    return 0 if labels.is_empty(window) else reduction.of(window, labels.read(window))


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
        classes, names = np.sign(found.labels.read(window)), {1: DEFAULT_CLASS}
    else:
        classes, names = found.classes.read(window), dict(found.names)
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
    scored, unscored = list[ContingencyTable](), list[ContingencyTable]()

    def receive(index: int, parts: Sequence[ContingencyTable | None]) -> None:
        for tables, part in zip((scored, unscored), parts, strict=True):
            tables += [part] if part else []
            if len(tables) > _TABLES_AT_ONCE:
                tables[:] = [sum_tables(tables)]

    tiles.stream(
        "scored", partial(_count_tile, scene, found.labels, truth, scoring.ignore), receive
    )
    if not scored:
        raise InputError("no pixel is left to score: all are ignored or left out")
    default = {Numbering.OBJECTS: ["objects"], Numbering.CLASSES: ["classes"]}
    families = default.get(found.numbering, []) if scoring.families is None else scoring.families
    numbering = Numbering.CLUSTERS if scoring.match else found.numbering
    nothing = np.empty((0, 0), np.int64)
    pair = LabelPair(nothing, nothing, None, scoring.ignore, numbering, {**found.names, **names})
    table = sum_tables(scored)
    row: Row = {}
    for name, family in FAMILIES.items():
        if name == DEFAULT_FAMILY or name in families:
            # The scores need only the pair's table, so that is filled in and its maps stay empty.
            excuses = name == "objects" and unscored
            vars(pair)["table"] = _excused(table, sum_tables(unscored)) if excuses else table
            row.update(family.function([pair])._asdict())
    return row


def _excused(table: ContingencyTable, unscored: ContingencyTable) -> ContingencyTable:
    """Make background of each object that matches none and lies mostly on unscored pixels."""
    segment, region, overlap = table
    areas, true_areas = table.areas()
    matched = segment[(region != 0) & (3 * overlap > areas + true_areas)]  # Their IoU is over ½.
    at = unscored.segment.searchsorted(segment).clip(max=len(unscored.segment) - 1)
    mostly_unscored = (unscored.segment[at] == segment) & (unscored.overlap[at] > areas)
    return table._replace(segment=segment * (np.isin(segment, matched) | ~mostly_unscored))


def _count_tile(
    scene: Scene, labels: Store, truth: Raster, ignore: Sequence[int], window: Window
) -> Sequence[ContingencyTable | None]:
    """Return a tile's contingency table, and a table of the labels on its unscored pixels."""
    if (image := scene.image(window)) is None:
        return None, None
    found = signed_labels(labels.read(window)).ravel()
    true = as_labels(labels_of_image(truth.read(scene.in_raster(window))))
    kept, true = scored_pixels(true, image.valid, ignore), signed_labels(true).ravel()
    if kept is None:
        return contingency(found, true, None), None
    kept = kept.ravel()
    missed = ~kept & (found != 0)
    return (
        contingency(found, true, kept) if kept.any() else None,
        contingency(found, np.zeros_like(found), missed) if missed.any() else None,
    )
