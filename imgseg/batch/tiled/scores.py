"""The scores of a tiled label map against a ground truth.

The scores of regions, classes and objects follow from the contingency table alone, and the table of
the whole picture is the sum of those of its tiles.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from imgseg.batch.jobs import Row
from imgseg.batch.scenes import LabelRaster, Scene
from imgseg.batch.tiled.grid import StoredLabels, Tiles
from imgseg.batch.tiled.methods import TiledLabels
from imgseg.core.label_map import LabelMap, signed_labels
from imgseg.core.window import Window
from imgseg.metrics.contingency import (
    ContingencyTable,
    LabelPair,
    Numbering,
    contingency,
    scored_pixels,
    sum_tables,
)
from imgseg.metrics.families import FAMILIES, family_views
from imgseg.runtime.errors import InputError
from imgseg.segmentation.pipeline import Scoring
from imgseg.segmentation.result import Segmentation

_TABLES_AT_ONCE = 64  # The tables of this many tiles are added together.
_UNSCORED = "unscored"  # This is the key of the table of labels on pixels that are not scored.
_Tables = dict[str | None, ContingencyTable]  # The other keys are numberings of the truth.


def score_tiles(
    tiles: Tiles, scene: Scene, found: TiledLabels, truth: LabelRaster, scoring: Scoring
) -> Row:
    """Return the scores that `Scoring.scores` gives for the whole picture."""
    defaults = {Numbering.OBJECTS: ["objects"], Numbering.CLASSES: ["classes"]}
    names = defaults.get(found.numbering, []) if scoring.families is None else scoring.families
    views = family_views(names, found.numbering, truth.by_class)
    of_classes: Row = {}
    if found.unsplit and "classes" in views:  # A patch is scored as the class that it belongs to.
        own = {"classes": views.pop("classes")}
        of_classes = _score_families(tiles, scene, found.unsplit, truth, scoring, own)
    return _score_families(tiles, scene, found, truth, scoring, views) | of_classes


def _score_families(
    tiles: Tiles,
    scene: Scene,
    found: TiledLabels,
    truth: LabelRaster,
    scoring: Scoring,
    views: Mapping[str, str | None],
) -> Row:
    """Score one label map in one pass. `views` says how each family numbers the truth."""
    numbering = Numbering.CLUSTERS if scoring.match else found.numbering
    parts = defaultdict[str | None, list[ContingencyTable]](list)

    def receive(index: int, tables: _Tables) -> None:
        for key, table in tables.items():
            parts[key].append(table)
            if len(parts[key]) > _TABLES_AT_ONCE:
                parts[key] = [sum_tables(parts[key])]

    counted = {None, *views.values()}
    count = partial(_count_tile, scene, found.labels, truth, counted, scoring.ignore)
    tiles.stream("scored", count, receive)
    if None not in parts:
        raise InputError("no pixel is left to score: all are ignored or left out")
    row: Row = {}
    for name, view in views.items():
        table = sum_tables(parts[view if view in parts else None])
        if name == "objects" and _UNSCORED in parts:
            table = _excused(table, sum_tables(parts[_UNSCORED]))
        # The cells stand in for pixels, so that named classes get the numbers of the truth.
        cells = Segmentation(
            scene.blank, table.segment, max(found.names, default=0), fixed=found.by_class
        )
        cells.names = found.names
        result = scoring.against(cells, LabelMap(table.region, names=truth.names)).result
        ignored = () if view == "objects" else scoring.ignore
        pair = LabelPair(
            result.labels, table.region, None, ignored, numbering, {**result.names, **truth.names}
        )
        # The families read only the pair's cached table, so that is filled in directly.
        vars(pair)["table"] = table._replace(segment=result.labels)
        row.update(FAMILIES[name].function([pair])._asdict())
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
    scene: Scene,
    labels: StoredLabels,
    truth: LabelRaster,
    views: Collection[str | None],
    ignore: Sequence[int],
    window: Window,
) -> _Tables:
    """Count a tile's contingency table, for each of the `views` that the truth tells apart."""
    if (image := scene.image(window)) is None:
        return {}
    found, true = signed_labels(labels.read(window)).ravel(), truth.read(scene.in_raster(window))
    scored = scored_pixels(true.view("classes"), image.valid, ignore)
    kept = None if scored is None else scored.ravel()
    tables: _Tables = {
        view: contingency(found, signed_labels(true.view(view)).ravel(), kept)
        for view in views
        if (kept is None or kept.any()) and (view is None or view in true.views)
    }
    if "objects" in views and kept is not None and (missed := ~kept & (found != 0)).any():
        tables[_UNSCORED] = contingency(found, np.zeros_like(found), missed)
    return tables
