"""The outputs of a run by tiles: the label map, the mask, a reduced overlay and the summary."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Store, StoredLabels, Tiles, file_of
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.batch.tiled.survey import Reduction, reduce_scene
from imgseg.core.image import Image
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap
from imgseg.core.metadata import Metadata, system_of
from imgseg.core.window import Window
from imgseg.io.derived import as_overlay
from imgseg.io.files import Content
from imgseg.io.rasters import at_size
from imgseg.io.tiff.pyramids import encode_tiles, pyramid_header
from imgseg.io.write import encode_image
from imgseg.labels.overlays import draw_overlay
from imgseg.labels.segments import relabel_sequential
from imgseg.labels.summary import Class, Coverage, Summary, summarise, total_coverage
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

_STORED_SIDE = 512  # The side of a tile or a chunk in the label map that is written.
_OVERLAY_SIDE = 2048


# The label map.


def mask_of_labels(tiles: Tiles, labels: StoredLabels) -> Store:
    """Return a map that is 255 wherever there is a label."""
    mask = tiles.new_store(np.uint8)
    tiles.map("masked", partial(_mask_tile, labels, mask))
    return mask


def _mask_tile(labels: StoredLabels, mask: Store, window: Window) -> None:
    if not labels.is_empty(window):
        mask.write(window, (labels.read(window) != 0) * np.uint8(255))


def encode_tiff(tiles: Tiles, labels: StoredLabels, like: Image) -> Content:
    """Compress the labels for a TIFF with overviews, and return a function that writes the file.

    The workers leave the compressed tiles in the scratch folder, so writing is a plain copy. The
    file gets the metadata of `like`.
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
    return partial(_concatenate, pyramid_header(like, sizes, side, np.vstack(index)), files)


def _encode_tile(
    store: StoredLabels,
    reduced: Store | None,
    levels: range,
    side: int,
    folder: Path,
    window: Window,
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


def write_zarr(tiles: Tiles, labels: StoredLabels, metadata: Metadata) -> Path:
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


def _copy_tile(source: StoredLabels, target: Store, window: Window) -> None:
    if not source.is_empty(window):
        target.write(window, source.read(window))


# The overlay.


def encode_overlay(
    tiles: Tiles, scene: Scene, found: TiledLabels, file_format: str, fill: bool, numbers: bool
) -> bytes:
    """Draw the segments on a copy of the picture that has only every few rows and columns."""
    reduction = Reduction.to_fit(scene.whole, _OVERLAY_SIDE)
    image = reduce_scene(tiles, replace(scene, mask=None), reduction)
    labels = np.zeros((image.height, image.width), found.labels.dtype)

    def receive(index: int, part: Array | int) -> None:
        labels[reduction.place(tiles.windows[index]).slices] = part

    tiles.stream("drawn", partial(_reduce_labels, found.labels, reduction), receive)
    # Drawing makes a table with a row for each label, so very high ones are renumbered.
    if labels.max() > _OVERLAY_SIDE**2:
        if numbers:
            notice("so many numbers would hide the picture, so the overlay has none")
        labels, numbers = relabel_sequential(labels)[0], False
    size = image.width, image.height
    covered = size[0] * reduction.step, size[1] * reduction.step
    image = replace(image, metadata=at_size(image.metadata, covered, size))
    pixels = draw_overlay(image, labels.astype(np.int32), found.style, fill, numbers)
    return encode_image(as_overlay(image, pixels, file_format), file_format)


def _reduce_labels(labels: StoredLabels, reduction: Reduction, window: Window) -> Array | int:
    return 0 if labels.is_empty(window) else reduction.of(window, labels.read(window))


# The summary.


def summarise_tiles(tiles: Tiles, scene: Scene, found: TiledLabels) -> Summary:
    """Return the summary of the whole label map, which adds up the areas in its tiles."""
    whole, unit, classes = Coverage(), None, dict[Class, Coverage]()
    for part in filter(None, tiles.map("summarised", partial(_summarise_tile, scene, found))):
        whole, unit = total_coverage([whole, part.whole]), unit or part.unit
        for owner, each in part.classes.items():
            classes[owner] = total_coverage([classes.get(owner, Coverage()), each])
    counts = {1: found.count} if found.classes is None else found.components_by_class
    for (number, name), each in classes.items():
        count = min(each.segments, 1) if counts is None else counts.get(number, 0)
        classes[number, name] = each._replace(segments=count)
    return Summary(
        whole._replace(segments=found.count), classes, unit, found.components_by_class is not None
    )


def _summarise_tile(scene: Scene, found: TiledLabels, window: Window) -> Summary | None:
    if (image := scene.image(window)) is None:
        return None
    if found.classes is None:
        classes, names = np.sign(found.labels.read(window)), {1: DEFAULT_CLASS}
    else:
        classes, names = found.classes.read(window), dict(found.names)
    return summarise(LabelMap(classes, names=names, by_class=True), image.valid, image.metadata)
