import numpy as np
import pytest

import imgseg
from imgseg.labels.segments import boundaries
from tests.helpers import halves, save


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


def test_a_quadtree_is_a_grid_over_its_block_colours_that_fades_on_small_blocks():
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    pixels[:, :32] = 150 + pixels[:, :32] // 64
    blocks = imgseg.quadtree(pixels, 8, min_block=2)
    shown, means = imgseg.overlay(pixels, blocks).astype(int), blocks.mean_image()
    assert np.array_equal(shown[:, 32:], means[:, 32:])
    assert np.array_equal(shown[:31, :31], means[:31, :31])
    assert (shown[31, :31] < means[31, :31] - 50).all()


def test_the_grid_shows_on_black_and_survives_shrinking():
    pixels = np.zeros((57 * 64, 64), np.uint8)
    shown = imgseg.overlay(pixels, imgseg.quadtree(pixels, max_block=64))
    assert np.count_nonzero(shown[::4, 10, 0] > 40) == 56


def test_colour_classes_are_the_quantised_picture(photo):
    classes = imgseg.kmeans(photo, k=4)
    for result in (classes, classes.predict(photo)):
        assert np.abs(imgseg.overlay(photo, result) - result.mean_image().astype(int)).max() <= 1


@pytest.mark.parametrize("intermingled", [False, True])
def test_classes_of_one_colour_are_told_apart(intermingled):
    bands = np.full((64, 64, 5), 100, np.uint8)
    bands[..., 4] = np.indices((64, 64))[1] // (1 if intermingled else 32) % 2 * 200
    shown = imgseg.overlay(bands, imgseg.kmeans(bands, k=2)).astype(int)
    assert np.abs(shown[:, 31] - shown[:, 32]).max(axis=1).min() > 30
    assert np.array_equal(shown[:, 0], shown[:, 63]) != intermingled


def test_left_out_pixels_keep_their_look():
    heights = halves(200, 900, np.uint16)
    heights[:4] = 0
    image, mask = imgseg.Image(heights, nodata=0), np.indices((32, 32))[0] < 20
    shown = imgseg.overlay(image, imgseg.segment(image, "kmeans", k=1, mask=mask))
    assert shown[[0, 10, 30], 30, 0].tolist() == [221, 128, 255]


@pytest.mark.parametrize("flags", ["qtd", "kmeans", "kmeans --connected", "kmeans --min-area 9"])
def test_the_command_and_a_notebook_draw_what_the_function_does(cli, photo, flags):
    save("a.png", photo)
    cli(f"segment a.png -m {flags} --no-silhouette")
    connected, min_area = "connected" in flags, 9 if "area" in flags else 1
    result = imgseg.segment(photo, flags.split()[0], connected=connected, min_area=min_area)
    shown = imgseg.overlay(photo, result)
    assert np.array_equal(imgseg.read_image("a.overlay.png"), shown)
    assert np.array_equal(imgseg.read_image(result._repr_png_()), shown)
    assert np.abs(shown - result.mean_image().astype(int)).mean() < 3
