"""Reading COCO, with pycocotools as the oracle."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

from imgseg import InputError
from imgseg.annotations.coco import decode_run_lengths
from imgseg.runtime.notices import collect_notices
from tests.annotations.helpers import SIZE, data_set, read, square

# pycocotools decodes through a class that predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.mark.parametrize("step", [1e-9, 0.1, 0.5, 1])
def test_coco_polygons_equal_pycocotools(random, step):
    for _ in range(150):
        spread = random.choice([4, 20, 200])
        lengths = 2 * random.integers(3, 9, random.integers(1, 3))
        parts = [(np.rint(random.normal(13, spread, n) / step) * step).tolist() for n in lengths]
        expected = coco.decode(coco.merge(coco.frPyObjects(parts, *SIZE)))
        assert np.array_equal(read(data_set(parts)), 3 * expected)


@given(arrays(bool, SIZE))
def test_both_kinds_of_run_length_equal_pycocotools(mask):
    text = coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    counts = decode_run_lengths(text)
    for each in (text, counts.tolist()):
        assert np.array_equal(read(data_set({"size": SIZE, "counts": each}, iscrowd=1)), 3 * mask)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=9))
def test_long_runs_are_read_as_pycocotools_writes_them(counts):
    text = coco.frPyObjects({"counts": counts, "size": [1, sum(counts)]}, 1, sum(counts))["counts"]
    assert decode_run_lengths(text.decode()).tolist() == counts


def test_coco_boxes_ids_and_pictures():
    assert read(data_set([], bbox=[2, 3, 4, 5])).sum() == 3 * 20
    from_zero = data_set([], bbox=[2, 3, 4, 5], category_id=0)
    assert read(from_zero).sum() == 20
    triangles = [[[0, 0, 9, 0, 0, side]] for side in (4, 8, 12)]
    content = data_set(*triangles, names=["x\\é.jpg", "y/é.jpg", "z.jpg"])
    accent = unicodedata.normalize("NFD", "é")
    areas = [
        read(content, image_name=n).sum() for n in (f"p/x/{accent}.jpg", "y/é.labels.png", "z")
    ]
    assert areas == [read(data_set(each)).sum() for each in triangles]
    for name, words in ((None, "3 images"), ("é.jpg", "both"), ("w.png", "no image named w.png")):
        with pytest.raises(InputError, match=words):
            read(content, image_name=name)


def test_ids_and_boxes_of_any_type():
    expected = read(data_set([], bbox=[1, 1, 7, 7]))
    for image_id in (7.0, "7"):
        assert np.array_equal(
            read(data_set([], bbox=[1, 1, "7.00", "7"], image_id=image_id)), expected
        )


def test_an_annotation_without_an_image_and_a_repeated_id_are_reported():
    with collect_notices() as notices:
        read(data_set(square(1), image_id=99))
    assert "image_id 99" in notices[0]
    content = data_set(names=["a.png", "b.png"])
    content["images"][1]["id"] = 7
    with pytest.raises(InputError, match=r"a\.png and b\.png both have the id 7"):
        read(content, image_name="a")


def test_a_rotated_box_of_cvat_turns_clockwise():
    turned = read(data_set([], bbox=[2, 10, 20, 4], attributes={"rotation": 90}))
    assert np.array_equal(turned, read(data_set([], bbox=[10, 2, 4, 20])))
    turned = read(data_set([], bbox=[2, 10, 20, 4], attributes={"rotation": 45}))
    assert (turned[17, 17], turned[6, 17]) == (3, 0)
