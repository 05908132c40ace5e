"""Reading labelme's shapes, groups and masks."""

import base64
import io

import numpy as np
import PIL.Image
import pytest
import shapely

from imgseg import InputError
from tests.annotations.helpers import (
    HEIGHT,
    SIZE,
    WIDTH,
    box,
    labelme,
    read,
)


def test_each_shape_of_labelme():
    centres = shapely.points(*np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5))
    path, corners = [[2.2, 3], [20, 9.1], [28.01, 30]], [[9.2, 1], [20, 6], [15, 17.1], [4.2, 12.1]]
    for form, points, geometry, reach in (
        ("polygon", path, shapely.Polygon(path), 0),
        (None, path, shapely.Polygon(path), 0),
        ("rectangle", [[20, 9], [3, -4]], shapely.box(3, -4, 20, 9), 0),
        ("oriented_rectangle", corners, shapely.Polygon(corners), 0),
        ("circle", [[9, 9], [12, 13.1]], shapely.Point(9, 9), np.hypot(3, 4.1)),
        ("line", path[:2], shapely.LineString(path[:2]), 5),
        ("linestrip", path, shapely.LineString(path), 5),
        ("point", path[:1], shapely.Point(path[0]), 5),
        ("points", path, shapely.MultiPoint(path), 5),
    ):
        content = labelme({"label": "a", "shape_type": form, "points": points}, size=SIZE)
        assert np.array_equal(read(content), shapely.distance(geometry, centres) <= reach), form


@pytest.mark.parametrize(("left", "top"), [(3, 2), (-2, -1), (28, 22), (40, 0), (-9, 0)])
def test_an_embedded_mask_of_labelme(random, left, top):
    mask, file = random.random((4, 6)) < 0.5, io.BytesIO()
    PIL.Image.fromarray(mask.astype(np.uint8)).save(file, "png")
    shape = box("a", left, top, left + 5, top + 3) | {"shape_type": "mask"}
    shape["mask"] = base64.b64encode(file.getvalue()).decode()
    expected = np.zeros((99, 99), bool)
    expected[top + 20 : top + 24, left + 20 : left + 26] = mask
    assert np.array_equal(read(labelme(shape, size=SIZE)), expected[20:, 20:][:HEIGHT, :WIDTH])


def test_classes_groups_holes_and_ignored_shapes():
    content = labelme(
        box("pear", 0, 0, 1, 1, group_id=0),
        box("apple", 1, 0, 5, 1),
        box("_background_", 2, 0, 3, 1),
        box("pear", 5, 0, 6, 1, group_id=0),
        box("pear", 6, 0, 7, 1),
        box("__ignore__", 4, 0, 5, 1),
        size=(1, 8),
    )
    assert read(content).tolist() == [[2, 1, 0, 1, None, 2, 2, 0]]
    assert read(content, read_as="objects").tolist() == [[1, 2, 0, 2, None, 1, 3, 0]]
    assert read(content, names={"pear": 9, "apple": 4}).tolist() == [[9, 4, 0, 4, None, 9, 9, 0]]
    with pytest.raises(InputError, match="'pear'"):
        read(content, names=["apple"])
