import numpy as np
import pytest

import imgseg
from imgseg.labels.segments import boundaries
from tests.helpers import halves


def grid(side, cell):
    y, x = np.indices((side, side)) // cell
    return y * side + x + 1


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (255, 230, 0), (110, 0, 200)])
@pytest.mark.parametrize("cell", [4, 16, 60])
def test_outlines_show_on_any_colour_at_any_density(colour, cell):
    labels, pixels = grid(120, cell), np.full((120, 120, 3), colour, np.uint8)
    change = np.abs(imgseg.overlay(pixels, labels) - pixels.astype(int)).max(axis=2)
    across = change[1, cell - 2 : cell + 1]
    assert across.max() > 75
    assert change[1, 1] == 0


def test_outlines_of_a_large_picture_survive_shrinking():
    labels = grid(3000, 1000)
    shown = imgseg.overlay(np.zeros(labels.shape, np.uint8), labels)[::4, ::4]
    assert shown[..., 0].max(axis=1).min() == 255


@pytest.mark.parametrize(
    "pixels",
    [
        halves(200, 900, np.uint16),
        halves(20_000, 45_000, np.uint16),
        halves(3, 30),
        halves(-0.2, 0.1, np.float32),
        halves((100, 5000, 9, 7), (300, 9000, 80, 7), np.uint16),
    ],
)
def test_measurements_get_their_full_contrast(pixels):
    shown = imgseg.overlay(pixels, np.zeros((32, 32), int))
    assert np.array_equal(shown, halves((0, 0, 0), (255, 255, 255)))


def test_an_ordinary_picture_keeps_its_colours(photo):
    for same in (photo, photo * np.uint16(257), photo / 255):
        assert np.array_equal(imgseg.overlay(same, np.zeros(photo.shape[:2], int)), photo)


def test_fill_and_numbers_mark_the_objects_alone():
    labels, pixels = np.zeros((90, 120), int), np.full((90, 120), 128, np.uint8)
    labels[5:85, 5:85], labels[25:65, 25:65] = 7, 0  # A ring, whose centroid is outside it.
    plain = imgseg.overlay(pixels, labels)
    tinted = (imgseg.overlay(pixels, labels, fill=True) != plain).any(axis=2)
    assert np.array_equal(tinted, (labels > 0) & ~boundaries(labels))
    written = (imgseg.overlay(pixels, labels, numbers=True) != plain).any(axis=2)
    assert labels[written].mean() > 6
    other = imgseg.overlay(pixels, labels * 3, numbers=True)
    assert (other != plain).any(axis=2).sum() > written.sum()  # 21 takes more ink than 7.
