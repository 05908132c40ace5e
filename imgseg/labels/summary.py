"""The summary of a label map: how many segments it has, and how much of it each class covers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.image import ImageLike
from imgseg.core.label_map import DEFAULT_CLASS, LabelMap, is_void
from imgseg.core.metadata import Metadata
from imgseg.labels.measurements import as_measurable, measurement_table
from imgseg.labels.segments import look_up, relabel_sequential
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_same_size

Class = tuple[int, str]  # A class's number and name.

_BACKGROUND_NAMES = ("background", "backdrop")  # Classes of these names are not foreground.


class Coverage(NamedTuple):
    """The segments of one class, or of a whole picture, and their area."""

    segments: int = 0
    area: int = 0  # In pixels.
    physical_area: float = 0.0


class Summary(NamedTuple):
    """The summary of one label map. The area of `whole` includes the background."""

    whole: Coverage
    classes: Mapping[Class, Coverage]
    unit: str | None  # The unit of length, if the pixel size is known.
    counts_by_class: bool  # Whether a class can have several segments, which are worth counting.


def summary(
    labels: Any,
    image: ImageLike | None = None,
    *,
    pixel_size: str | None = None,
    names: Mapping[int, str] | None = None,
) -> dict[str, Any]:
    """Count the segments of a label map, and measure the area of each class.

    Parameters
    ----------
    labels : Segmentation, path or H×W integers
        0 is the background. Segments without classes all count as the class "object".
    image : path, array, Pillow image or Image, optional
        Its missing pixels are left out, and its pixel size adds physical areas. A `Segmentation`
        brings its own image.
    pixel_size, names
        As for `measure`.

    Returns
    -------
    dict
        A row of the table that `--summary` writes, without `input` and `frame`.

    Examples
    --------
    >>> summary([[0, 7], [7, 2]])
    {'count': 2, 'area': 4, 'area_object': 3, 'percent_object': 75.0}
    >>> summary([[0, 1], [1, 1]], names={1: "leaf"}, pixel_size="2mm")["physical_area_leaf"]
    12.0
    >>> names = {1: "backdrop", 2: "leaf", 3: "lesion"}
    >>> summary([[1, 1, 2], [2, 2, 3]], names=names)["foreground_percent_lesion"]
    25.0
    """
    own = getattr(labels, "image", None)
    label_map, picture = as_measurable(labels, own if image is None else image, pixel_size, names)
    valid = None
    for each in filter(None, (own, picture)):
        check_same_size("the label map", label_map.labels.shape, "the image", each.pixels.shape[:2])
        if each.valid is not None:
            valid = each.valid if valid is None else valid & each.valid
    [row] = summary_rows([summarise(label_map, valid, label_map.metadata)])
    return row


def summarise(label_map: LabelMap, valid: Array | None, metadata: Metadata) -> Summary:
    """Count a label map's segments and each class's area, leaving out invalid and void pixels."""
    counted = ~is_void(label_map.labels)
    if valid is not None:
        counted &= valid
    numbers, ids = relabel_sequential(label_map.labels * counted)
    owners = [label_map.class_number_and_name(label) for label in ids.tolist()]
    # The background is a class only if it has a name. A named class may be absent.
    named = label_map.names if label_map.has_classes or not owners else {}
    classes = sorted({*owners, *named.items()})
    # A map of classes is measured, in which 0 is left out, 1 is an unnamed background, and the
    # classes count from 2.
    index_of = {each: index for index, each in enumerate(classes, 2)}
    background = index_of[0, named[0]] if 0 in named else 1
    indices = np.array([background, *(index_of[each] for each in owners)], np.int32)
    table = measurement_table(look_up(indices, numbers) * counted, None, metadata)
    segments = np.bincount(indices[1:], minlength=len(classes) + 2)
    areas, physical = np.zeros(len(segments), np.int64), np.zeros(len(segments))
    areas[table["label"]] = table["area"]
    physical[table["label"]] = table.get("physical_area", 0)
    coverages = map(Coverage, segments[2:].tolist(), areas[2:].tolist(), physical[2:].tolist())
    return Summary(
        Coverage(len(ids), int(areas.sum()), float(physical.sum())),
        dict(zip(classes, coverages, strict=True)),
        str(table["unit"][0]) if len(table.get("unit", ())) else None,
        label_map.has_classes and not label_map.by_class,
    )


def summary_rows(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """Turn label maps' summaries into the dictionaries that `--summary` writes, one for each.

    They all have the same keys, and an unknown value is None.
    """
    classes = sorted({each for summary in summaries for each in summary.classes})
    names = list(dict.fromkeys(name for _, name in classes)) or [DEFAULT_CLASS]
    foreground = [name for name in names if name.strip("_").lower() not in _BACKGROUND_NAMES]
    # A share of the foreground says something new only beside a background and another class.
    with_foreground = 1 < len(foreground) < len(names)
    with_counts = any(each.counts_by_class for each in summaries)
    with_unit = any(each.unit for each in summaries)
    rows = []
    for whole, coverages, unit, _ in summaries:
        by_name = {
            name: total_coverage(each for (_, owner), each in coverages.items() if owner == name)
            for name in names
        }
        row: dict[str, Any] = {"count": whole.segments, "area": whole.area}
        for name, each in by_name.items():
            if with_counts:
                row[f"count_{name}"] = each.segments
            row[f"area_{name}"] = each.area
            row[f"percent_{name}"] = 100 * each.area / whole.area if whole.area else None
        if with_unit:
            row.update(unit=unit, physical_area=whole.physical_area if unit else None)
            for name, each in by_name.items():
                row[f"physical_area_{name}"] = each.physical_area if unit else None
        if with_foreground:
            area = sum(by_name[name].area for name in foreground)
            for name in foreground:
                share = 100 * by_name[name].area / area if area else None
                row[f"foreground_percent_{name}"] = share
        rows.append(row)
    return rows


def total_coverage(coverages: Iterable[Coverage]) -> Coverage:
    """Add up the coverages of classes that share a name, or of the tiles of a picture."""
    return Coverage(*map(sum, zip(Coverage(), *coverages, strict=True)))
