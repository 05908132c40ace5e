"""Streaming the measurements and the outlines of a tiled label map, as CSV and as GeoJSON.

A segment that crosses a seam is measured and traced whole, by the tile that holds its first pixel,
if it is no wider or higher than `REACH`. A larger one is taken tile by tile. Its parts are separate
features in GeoJSON, and one row in a CSV, without the columns that parts cannot give.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.annotations.geojson import enclosing_text, encode_features
from imgseg.batch.encoders import measurements_csv
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Tiles
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.core.label_map import LabelMap
from imgseg.core.window import Window
from imgseg.labels.measurements import Columns, regions_table
from imgseg.labels.region_properties import find_runs
from imgseg.labels.segments import look_up, relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

REACH = 256


class _Share(NamedTuple):
    """The segments that one tile measures."""

    label_map: LabelMap  # This covers `window`, and is 0 for all other segments.
    window: Window
    table: Columns  # Its coordinates are those of the whole picture.
    is_part: Array  # For each row, whether the segment may go on in other tiles.


def _share_of(scene: Scene, found: TiledLabels, tile: Window) -> _Share | None:
    labels, window = found.labels.read(tile), tile
    if not labels.any():
        return None
    if found.by_class or found.within_tiles:
        ids = relabel_sequential(labels)[1]
        parts = ids if found.by_class or len(ids) == 1 else ids[:0]
    else:
        window = tile.widened(REACH).overlap(scene.whole)
        labels, parts = _claimed(found.labels.read(window), tile.relative_to(window))
    class_of = {}
    if found.patches is not None:
        ids, firsts = np.unique(labels, return_index=True)
        classes = found.classes.read(window).flat[firsts]  # type: ignore[index]
        class_of = dict(zip(ids.tolist(), classes.tolist(), strict=True))
    whole, image = scene.whole.relative_to(window), scene.source(window)
    label_map = LabelMap(
        labels, class_of=class_of, names=found.names, by_class=found.by_class, window=whole
    )
    table = regions_table(label_map, image, image.metadata)
    for axis, corner in zip("xy", window[:2], strict=True):
        table |= {name: table[name] + corner for name in (axis, f"centroid_{axis}")}
    return _Share(label_map, window, table, np.isin(table["label"], parts))


def _claimed(labels: Array, tile: Window) -> tuple[Array, Array]:
    """Keep the small segments that start in the tile, and the large ones' pixels within it.

    Returns those labels, and the ids of the large segments.
    """
    numbers, ids = relabel_sequential(labels)
    runs = find_runs(numbers, len(ids))
    firsts, (y, starts, stops) = runs.starts[:-1], runs.extents.T
    x0, x1 = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(stops, firsts)
    y0, y1, x = y[firsts], y[runs.starts[1:] - 1] + 1, starts[firsts]
    inside = (x0 >= tile.x0) & (y0 >= tile.y0) & (x1 <= tile.x1) & (y1 <= tile.y1)
    large = ~inside & (np.maximum(x1 - x0, y1 - y0) > REACH)
    own = ~large & (x >= tile.x0) & (y0 >= tile.y0) & (x < tile.x1) & (y0 < tile.y1)
    kept = look_up(np.append(False, own), numbers)
    kept[tile.slices] |= look_up(np.append(False, large), numbers[tile.slices])
    return labels * kept, ids[large]


# CSV.


def write_regions(tiles: Tiles, scene: Scene, found: TiledLabels, name: str | None) -> Path:
    """Write the table of regions in the scratch folder. `name` fills a first column, `input`."""
    parts = []
    with (path := tiles.new_path(".csv")).open("wb") as file:
        file.write(_csv(_no_rows(scene, found), name, headed=True))
        for each in filter(None, tiles.map("measured", partial(_rows_of, scene, found, name))):
            file.write(each[0])
            parts.append(each[1])
        if any(len(each["label"]) for each in parts):
            joined = {key: np.concatenate([each[key] for each in parts]) for key in parts[0]}
            file.write(_csv(_combined(joined), name))
    return path


def _no_rows(scene: Scene, found: TiledLabels) -> Columns:
    image = scene.blank
    label_map = LabelMap(np.ones((1, 1), np.int32), by_class=found.classes is not None)
    return _select(regions_table(label_map, image, image.metadata), np.zeros(1, bool))


def _rows_of(
    scene: Scene, found: TiledLabels, name: str | None, tile: Window
) -> tuple[bytes, Columns] | None:
    """Return the CSV rows of a tile's whole segments, and the columns of the others' parts."""
    share = _share_of(scene, found, tile)
    if not (share and len(share.is_part)):
        return None
    return _csv(_select(share.table, ~share.is_part), name), _select(share.table, share.is_part)


def _select(table: Columns, rows: Array) -> Columns:
    return {key: column[rows] for key, column in table.items()}


def _csv(table: Columns, name: str | None, headed: bool = False) -> bytes:
    if name is not None:
        table = {"input": np.broadcast_to(name, len(table["label"])), **table}
    return measurements_csv([table], list(table), headed=headed)


def _combined(parts: Columns) -> Columns:
    """Combine the rows of each label. A measure of shape is kept only for a label of one part."""
    parts = _select(parts, parts["label"].argsort(kind="stable"))
    _, firsts, sizes = np.unique(parts["label"], return_index=True, return_counts=True)

    def reduced(function: np.ufunc, values: Array) -> Array:
        return function.reduceat(values, firsts)

    def mean(values: Array) -> Array:
        means: Array = reduced(np.add, values * parts["area"]) / reduced(np.add, parts["area"])
        return means

    table = _select(parts, firsts)
    for key, values in parts.items():
        kind, _, band = key.partition("_")
        if key in ("area", "physical_area"):
            table[key] = reduced(np.add, values)
        elif key in ("x", "y") or kind == "min":
            table[key] = reduced(np.minimum, values)
        elif key == "touches_border" or kind == "max":
            table[key] = reduced(np.maximum, values)
        elif key in ("width", "height"):
            axis = "x" if key == "width" else "y"
            table[key] = reduced(np.maximum, parts[axis] + values) - table[axis]
        elif kind in ("centroid", "mean", "map"):
            table[key] = mean(values)
        elif kind == "std":
            gaps = parts[f"mean_{band}"] - table[f"mean_{band}"].repeat(sizes)
            table[key] = np.sqrt(mean(values**2 + gaps**2))
        elif key.endswith("equivalent_diameter"):
            table[key] = np.sqrt(reduced(np.add, values**2))
        elif values.dtype.kind == "f":
            table[key] = np.where(sizes == 1, table[key], np.nan)
    return table


# GeoJSON.


def write_geojson(tiles: Tiles, scene: Scene, found: TiledLabels) -> Path:
    """Write the outlines and measurements as GeoJSON in the scratch folder."""
    opening, closing = enclosing_text((scene.whole.height, scene.whole.width), scene.metadata, {})
    count = 0

    def texts() -> Iterator[str]:
        nonlocal count
        for lines in filter(None, tiles.map("traced", partial(_features_of, scene, found))):
            yield ",\n" * (count > 0) + ",\n".join(lines)
            count += len(lines)

    with (path := tiles.new_path(".geojson")).open("w", encoding="utf-8", newline="") as file:
        file.write(opening)
        file.writelines(texts())
        file.write(closing)
    if count > found.count:
        notice(
            "the GeoJSON has a feature for each tile of a class, or of a segment that is over "
            f"{REACH} pixels across; dissolve by the label to join them"
        )
    return path


def _features_of(scene: Scene, found: TiledLabels, tile: Window) -> list[str]:
    share = _share_of(scene, found, tile)
    if not (share and len(share.is_part)):
        return []
    return encode_features(share.label_map, share.table, share.window, scene.metadata, found.count)
