import numpy as np
import pytest

import imgseg
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES
from tests.helpers import save

CLASSES = np.repeat([[7] * 20 + [300] * 20 + [2] * 20 + [7] * 20], 40, axis=0)


@pytest.fixture
def stripes(random):
    """The first and the last have one colour."""
    colours = np.zeros((301, 3))
    colours[[7, 300, 2]] = (200, 40, 40), (40, 180, 60), (50, 60, 210)
    return (colours[CLASSES] + random.normal(0, 4, (40, 80, 3))).astype(np.uint8)


@pytest.fixture
def markers():
    markers = np.zeros_like(CLASSES)
    markers[10:30, [10, 30, 50]] = 7, 300, 2
    return markers


@pytest.mark.parametrize("linkage", ["learned", *CLASSIC_LINKAGES])
def test_classes_keep_their_numbers_and_reach_unmarked_components(stripes, markers, linkage):
    result = imgseg.dendrogram(stripes, linkage=linkage).cut(markers=markers)
    assert np.array_equal(result.labels, CLASSES)
    assert (result.fixed, result.n_segments, result.labels.dtype) == (True, 300, np.int32)


def test_merge_and_segment_take_them(stripes, markers):
    assert np.array_equal(imgseg.merge(stripes, markers=markers), CLASSES)
    assert np.array_equal(imgseg.segment(stripes, markers=markers), CLASSES)


def test_every_mark_is_obeyed(photo, random):
    markers = random.integers(1, 6, photo.shape[:2]) * (random.random(photo.shape[:2]) < 0.05)
    labels = imgseg.merge(photo, markers=markers).labels
    assert np.array_equal(labels[markers > 0], markers[markers > 0])
    assert set(np.unique(labels)) == {1, 2, 3, 4, 5}


def test_a_flat_picture_is_shared_out():
    labels = imgseg.merge(np.zeros((1, 8)), markers=[[4, 0, 0, 0, 0, 0, 0, 9]]).labels
    assert labels.tolist() == [[4, 4, 4, 4, 9, 9, 9, 9]]


def test_many_bands_and_missing_pixels(stripes, markers):
    pixels = np.dstack([np.zeros((40, 80, 3)), stripes])
    pixels[:, 58:62] = np.nan  # The last stripe is now an island.
    labels = imgseg.merge(pixels, linkage="ward", markers=markers).labels
    assert np.array_equal(labels, np.where(np.isnan(pixels[..., 0]), 0, CLASSES))


def test_bad_markers_get_one_line(stripes, markers):
    tree = imgseg.dendrogram(stripes)
    for bad, words in (
        (markers.T, "transposed"),
        (0 * markers, "marks nothing"),
        (-markers, "use 1 to"),
        (markers / 3, "whole numbers"),
        (stripes, "H×W class numbers"),
        (np.arange(3200).reshape(40, 80), "3,199 classes"),
    ):
        with pytest.raises(imgseg.InputError, match=words):
            tree.cut(markers=bad)
    with pytest.raises(imgseg.OptionError, match="combined with `k`"):
        tree.cut(3, markers=markers)


def test_scribbles_on_white_get_a_notice(cli, photo):
    strokes = np.full(photo.shape, 255, np.uint8)
    strokes[9, 9:30], strokes[50, 9:30] = (255, 0, 0), (0, 0, 255)
    line = f"segment {save('a.png', photo)} --export none --markers"
    assert "nearly every pixel" in cli(line, save("white.png", strokes)).err
    assert cli(line, save("black.png", strokes * (strokes.min(axis=2) == 0)[..., None])).err == ""
