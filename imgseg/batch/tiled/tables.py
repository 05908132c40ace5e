"""Streaming the measurements and the outlines of a tiled label map, as CSV and as GeoJSON.

Each tile encodes the segments that lie within it. Of the others it saves what can be combined
across seams: moments, lengths of perimeter, candidates for the convex hull, and edges. A second
step finishes those segments, and the pieces of text are then merged in the order of their labels.
"""

import codecs
import csv
import heapq
import re
import shutil
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from imgseg.annotations.geojson import enclosing_text, encode_features
from imgseg.batch.encoders import measurements_csv
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Tiles, file_of
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.batch.tiled.outlines import edges_of_rings, join_edges
from imgseg.batch.tiled.parts import Assignment, Groups, as_records, assign_segments, save_records
from imgseg.batch.tiled.stitching import edges_of
from imgseg.core.label_map import LabelMap
from imgseg.core.metadata import Metadata
from imgseg.core.window import Window
from imgseg.io.files import Content
from imgseg.labels.contours import Rings, find_contours
from imgseg.labels.measurements import Columns, class_columns, regions_table, tabulate_regions
from imgseg.labels.region_properties import (
    PixelRuns,
    RegionShapes,
    convex_areas,
    find_runs,
    measure_intensities,
    measure_shapes,
)
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import spans

# A segment with more vertices than this gets a feature for each tile, since a feature must be held
# in memory whole, both here and by the programs that read it.
MAX_VERTICES = 500_000
_ROWS_AT_ONCE = 1 << 14  # Segments are encoded in batches, to bound the memory.
_MARGIN = 2  # The perimeter at a pixel depends on the labels up to this far away.
_ADDITIVE = ("physical_area", "physical_perimeter")  # The scale may differ from tile to tile.
# Each run of encoded segments in a scratch file starts with its first label and its length.
_RECORD = struct.Struct("qq")
_CSV_ROW = re.compile(rb'(?:[^"\n]++|"[^"]*")*+\n')  # A cell in quotes may hold a line break.

# This turns the measurements, classes and any outlines of some segments into a text for each.
_Encoder = Callable[[Columns, LabelMap, Rings | None], list[bytes]]
_Text = tuple[int, Path]  # A file of encoded segments, with the lowest label in it.


def encode_regions(tiles: Tiles, scene: Scene, found: TiledLabels, name: str | None) -> Content:
    """Measure the segments, and return a function that writes the CSV.

    If `name` is given, it fills a first column, `input`.
    """
    example = LabelMap(np.ones((1, 1), np.int32), by_class=found.classes is not None)
    columns = regions_table(example, scene.blank, scene.metadata)
    headings = [*columns] if name is None else ["input", *columns]
    texts = _Export.of(tiles, scene, found, partial(_csv_rows, name), None).run(tiles)
    return partial(_write_in_order, texts, measurements_csv([], headings), b"", b"")


def _csv_rows(
    name: str | None, table: Columns, classes: LabelMap, rings: Rings | None
) -> list[bytes]:
    table = table | class_columns(classes, table["label"])
    if name is not None:
        table = {"input": np.broadcast_to(name, len(table["label"])), **table}
    return _CSV_ROW.findall(measurements_csv([table], list(table), headed=False))


def join_tables(paths: Sequence[Path], file: BinaryIO) -> None:
    """Write the CSV files of several pictures as one, leaving empty the columns that one lacks."""
    headings = []
    for path in paths:
        with path.open(encoding="utf-8", newline="") as text:
            headings.append(next(csv.reader(text)))
    union = list(dict.fromkeys(each for own in headings for each in own))
    output = codecs.getwriter("utf-8")(file)
    writer = csv.DictWriter(output, union, lineterminator="\n")
    writer.writeheader()
    for path, own in zip(paths, headings, strict=True):
        with path.open(encoding="utf-8", newline="") as text:
            next(csv.reader(text))
            if own == union:
                shutil.copyfileobj(text, output)
            else:
                writer.writerows(csv.DictReader(text, own))


def encode_geojson(tiles: Tiles, scene: Scene, found: TiledLabels, simplify: float) -> Content:
    """Trace and measure the segments, and return a function that writes the GeoJSON."""
    opening, closing = enclosing_text((scene.whole.height, scene.whole.width), scene.metadata, {})
    encoder = partial(_features, scene.metadata, found.count)
    texts = _Export.of(tiles, scene, found, encoder, simplify).run(tiles)
    return partial(_write_in_order, texts, opening.encode(), b",\n", closing.encode())


def _features(
    metadata: Metadata, count: int, table: Columns, classes: LabelMap, rings: Rings | None
) -> list[bytes]:
    assert rings is not None
    return [
        f",\n{each}".encode() for each in encode_features(classes, table, rings, metadata, count)
    ]


class _Export(NamedTuple):
    """The two steps that encode every segment, and the scratch folders between them."""

    scene: Scene
    found: TiledLabels
    encoder: _Encoder
    simplify: float | None  # This is None if no outlines are wanted.
    side: int
    # Each tile leaves a file in each of these folders.
    texts: Path
    moments: Path
    hulls: Path
    edges: Path

    @classmethod
    def of(
        cls,
        tiles: Tiles,
        scene: Scene,
        found: TiledLabels,
        encoder: _Encoder,
        simplify: float | None,
    ) -> "_Export":
        folders = (tiles.new_folder() for _ in range(4))
        return cls(scene, found, encoder, simplify, tiles.side, *folders)

    def run(self, tiles: Tiles) -> list[_Text]:
        step = "tabulated" if self.simplify is None else "traced"
        texts, labels, vertices = zip(
            *tiles.map(step, self._encode_tile, range(len(tiles.windows))), strict=True
        )
        items = [(each, tiles.new_path()) for each in _assignments(tiles, labels, vertices)]
        return [*filter(None, [*texts, *tiles.map_items("joined", self._encode_joined, items)])]

    def _encode_tile(self, tile: Window, index: int) -> tuple[_Text | None, Array, Array]:
        """Encode the segments within a tile, and save the parts of the others.

        Returns the text, and the label and the number of vertices of each part.
        """
        scene, found = self.scene, self.found
        if found.labels.is_empty(tile) or not (labels := found.labels.read(tile)).any():
            return None, np.empty(0, np.int64), np.empty(0, np.int32)
        numbers, ids = relabel_sequential(labels)
        is_part = np.full(len(ids), found.by_class or (found.within_tiles and len(ids) == 1))
        if not found.within_tiles:
            is_part[np.setdiff1d(np.concatenate(edges_of(numbers)), [0]) - 1] = True
        runs, image = find_runs(numbers, len(ids)), scene.source(tile)
        shapes = self._shapes(tile, numbers, ids, runs, bool(is_part.any()))
        intensities = measure_intensities(image.samples, image.valid, runs)
        border = scene.whole.relative_to(tile)
        table = tabulate_regions(ids, shapes, intensities, image, image.metadata, border, numbers)
        for axis, corner in zip("xy", tile[:2], strict=True):
            table |= {name: table[name] + corner for name in (axis, f"centroid_{axis}")}
        classes = ids
        if found.components_by_class is not None and found.classes:
            y, x, _ = runs.extents[runs.starts[:-1]].T
            classes = found.classes.read(tile)[y, x]

        # Intensities are measured on the valid pixels only, so their number is the parts' weight.
        counted = shapes.area
        if image.valid is not None:
            counted = np.bincount(numbers[image.valid], minlength=len(ids) + 1)[1:]
        fields = shapes._asdict() | {name: table[name] for name in _ADDITIVE if name in table}
        fields.update(intensities=intensities.transpose(2, 0, 1), counted=counted, classes=classes)
        moments = as_records(ids[is_part], **{name: each[is_part] for name, each in fields.items()})
        moments["box"][:, :2] += tile[:2]
        moments["centroid"] += tile[:2]
        save_records(self.moments, tile, moments)
        save_records(self.hulls, tile, _hull_candidates(runs, ids, is_part, tile))

        rings, vertices = self._trace(tile, index, numbers, ids, is_part)
        inner = np.flatnonzero(~is_part)
        text = self._save(file_of(self.texts, tile), table, inner, classes, rings)
        return text, ids[is_part], vertices

    def _trace(
        self, tile: Window, index: int, numbers: Array, ids: Array, is_part: Array
    ) -> tuple[Rings | None, Array]:
        """Save the parts' edges. Return the other segments' rings, and the parts' vertex counts."""
        if self.simplify is None:
            return None, np.zeros(is_part.sum(), np.int32)
        rings = find_contours(numbers, self.simplify)
        of_part, points = is_part[rings.labels - 1], rings.points + np.array(tile[:2], np.int32)
        rings = rings._replace(points=points, labels=ids[rings.labels - 1])
        edges = edges_of_rings(rings.take(np.flatnonzero(of_part)), index)
        save_records(self.edges, tile, edges)
        vertices = np.unique(edges["label"], return_counts=True)[1]
        return rings.take(np.flatnonzero(~of_part)), vertices

    def _shapes(
        self, tile: Window, numbers: Array, ids: Array, runs: PixelRuns, has_parts: bool
    ) -> RegionShapes:
        """Measure a tile's pixels among their neighbours, so that a seam adds no perimeter."""
        if not has_parts:
            return measure_shapes(numbers, runs)
        framed, outer = np.pad(numbers, _MARGIN), tile.widened(_MARGIN)
        window = outer.overlap(self.scene.whole)
        around, target = self.found.labels.read(window), framed[window.relative_to(outer).slices]
        for rim in (slice(_MARGIN), slice(-_MARGIN, None)):
            for strip in (np.s_[rim, :], np.s_[:, rim]):
                at = ids.searchsorted(around[strip].astype(np.int64)).clip(max=len(ids) - 1)
                target[strip] = (at + 1) * (ids[at] == around[strip])
        shapes = measure_shapes(framed, runs._replace(extents=runs.extents + _MARGIN))
        shapes.box[:, :2] -= _MARGIN
        return shapes._replace(centroid=shapes.centroid - _MARGIN)

    def _encode_joined(self, item: tuple[Assignment, Path]) -> _Text | None:
        """Encode segments from the parts that the tiles saved."""
        (assignment, path), scene = item, self.scene
        groups = Groups(parts := assignment.load(self.moments))
        shapes = _joined_shapes(groups, parts, assignment.load(self.hulls))
        intensities = groups.intensities(parts["intensities"], parts["counted"]).transpose(1, 2, 0)
        table = tabulate_regions(
            groups.labels, shapes, intensities, scene.blank, scene.metadata, scene.whole
        )
        if "physical_area" in table:
            table |= {name: groups.reduce(np.add, parts[name]) for name in _ADDITIVE}
            table["physical_equivalent_diameter"] = np.sqrt(4 * table["physical_area"] / np.pi)
        rings = None
        if self.simplify is not None:
            rings = join_edges(assignment.load(self.edges), scene.whole, self.side)
        classes = groups.reduce(np.maximum, parts["classes"])
        return self._save(path, table, np.arange(len(classes)), classes, rings)

    def _save(
        self, path: Path, table: Columns, rows: Array, classes: Array, rings: Rings | None
    ) -> _Text | None:
        """Encode some rows of a table. Each run of consecutive labels is saved as one record."""
        if not len(rows):
            return None
        with path.open("wb") as file:
            for batch in (rows[each] for each in spans(len(rows), _ROWS_AT_ONCE)):
                columns = {key: column[batch] for key, column in table.items()}
                labels, texts = columns["label"], self._encode(columns, classes[batch], rings)
                breaks = np.flatnonzero(np.diff(labels) > 1) + 1
                for start, stop in pairwise([0, *breaks, len(labels)]):
                    text = b"".join(texts[start:stop])
                    file.write(_RECORD.pack(labels[start], len(text)) + text)
        return int(table["label"][rows[0]]), path

    def _encode(self, table: Columns, classes: Array, rings: Rings | None) -> list[bytes]:
        """Encode the rows of a table, given their classes, and rings that include theirs."""
        found, labels = self.found, table["label"]
        named = LabelMap(labels, names=found.names, by_class=found.by_class)
        if found.components_by_class is not None:
            named = named._replace(
                class_of=dict(zip(labels.tolist(), classes.tolist(), strict=True))
            )
        if rings:
            rings = rings.take(np.arange(*rings.labels.searchsorted([labels[0], labels[-1] + 1])))
        return self.encoder(table, named, rings)


def _assignments(
    tiles: Tiles, labels: Sequence[Array], vertices: Sequence[Array]
) -> list[Assignment]:
    """Share out the segments that have parts, so that no task gets too many vertices."""
    if not any(map(np.any, vertices)):
        return assign_segments(tiles, labels)
    distinct, inverse = np.unique(np.concatenate(labels), return_inverse=True)
    totals = np.bincount(inverse, np.concatenate(vertices))
    is_large = [totals[distinct.searchsorted(each)] > MAX_VERTICES for each in labels]
    if count := np.count_nonzero(totals > MAX_VERTICES):
        notice(
            f"{count:,} of the labels have over {MAX_VERTICES:,} vertices, so the GeoJSON has a "
            "feature for each of their tiles; dissolve by label to join those, or use `simplify`"
        )
    shares = [
        Assignment(own[at : at + 1], [tile])
        for tile, own, large in zip(tiles.windows, labels, is_large, strict=True)
        for at in np.flatnonzero(large)
    ]
    small = [own[~large] for own, large in zip(labels, is_large, strict=True)]
    for own, sources in assign_segments(tiles, small):
        batches = totals[distinct.searchsorted(own)].cumsum() // MAX_VERTICES
        shares += [Assignment(own[batches == each], sources) for each in np.unique(batches)]
    return shares


# Combining the shapes of parts.


def _hull_candidates(runs: PixelRuns, ids: Array, is_part: Array, tile: Window) -> Array:
    """Return the runs of the parts that can touch the convex hull of their segments.

    Such a run reaches further to one side than all the runs of its part above it, or below it.
    """
    owners = np.repeat(np.arange(len(ids)), np.diff(runs.starts))
    extents, owners = runs.extents[is_part[owners]], owners[is_part[owners]]
    kept = np.zeros(len(owners), bool)
    for reach in (-extents[:, 1], extents[:, 2]):
        for step in (1, -1):
            # Each part is lifted above those before it, so one running maximum serves them all.
            records = np.maximum.accumulate((reach + step * owners * (tile.width + 1))[::step])
            kept[::step] |= np.diff(records, prepend=records[:1] - 1) > 0
    corner = np.array([tile.y0, tile.x0, tile.x0], np.int32)
    return as_records(ids[owners[kept]], extent=extents[kept] + corner)


def _joined_shapes(groups: Groups, parts: Array, hulls: Array) -> RegionShapes:
    areas, boxes = parts["area"], parts["box"]
    corner = groups.reduce(np.minimum, boxes[:, :2])
    size = groups.reduce(np.maximum, boxes[:, :2] + boxes[:, 2:]) - corner
    centroid = groups.mean(parts["centroid"], areas)
    gaps = parts["centroid"] - groups.spread(centroid)  # The parallel axis theorem needs these.
    covariance = groups.mean(parts["covariance"] + gaps[:, [0, 0, 1]] * gaps[:, [0, 1, 1]], areas)
    y, x, _ = hulls["extent"].T
    starts = np.append(hulls["label"].searchsorted(groups.labels), len(hulls))
    runs = PixelRuns(starts, hulls["extent"][np.lexsort((x, y, hulls["label"]))])
    return RegionShapes(
        groups.reduce(np.add, areas),
        np.hstack([corner, size]),
        centroid,
        covariance,
        groups.reduce(np.add, parts["perimeter"]),
        convex_areas(runs),
    )


# Merging the texts.


def _write_in_order(
    texts: Sequence[_Text], opening: bytes, separator: bytes, closing: bytes, file: BinaryIO
) -> None:
    """Write the segments by rising label. Each starts with `separator`, which the first loses.

    A heap holds the next label of every file, so only one file is open at a time.
    """
    file.write(opening)
    heap = sorted((label, at, 0) for at, (label, _) in enumerate(texts))
    while heap:
        _, at, position = heapq.heappop(heap)
        with texts[at][1].open("rb") as part:
            part.seek(position)
            _, length = _RECORD.unpack(part.read(_RECORD.size))
            file.write(part.read(length).removeprefix(separator))
            separator, position = b"", part.tell()
            following = part.read(_RECORD.size)
        if following:
            heapq.heappush(heap, (_RECORD.unpack(following)[0], at, position))
        else:
            texts[at][1].unlink()
    file.write(closing)
