"""What holds for all three methods."""

from functools import partial

import numpy as np
import PIL.Image
import pytest

import imgseg
from imgseg import InputError
from imgseg.runtime.threads import thread_limit
from tests.helpers import halves, same_partition

METHODS = {
    "qtd": imgseg.quadtree,
    "kmeans": imgseg.kmeans,
    "learned": imgseg.merge,
    "ward": partial(imgseg.merge, linkage="ward"),
}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


def test_one_thread_and_two_agree(method, astronaut):
    pixels = np.hstack([astronaut, astronaut[::-1] // 2])[:400]
    with thread_limit(1):
        one = method(pixels)
    with thread_limit(2):
        two = method(pixels)
    assert np.array_equal(one.labels, two.labels)
    assert np.array_equal(one.centers, two.centers)


@pytest.mark.parametrize(("name", "step"), [("astronaut", 2), ("cat", 1), ("scenes/noisy", 1)])
def test_the_sample_type_does_not_matter(method, images, name, step):
    pixels = np.asarray(imgseg.read_image(images / f"{name}.png"))[::step, ::step]
    wanted = method(pixels)
    for same in (pixels * np.uint16(257), pixels / 255, (pixels / 255).astype(np.float32)):
        assert imgseg.agreement(method(same), wanted.labels).ari >= 0.99


def test_a_hot_pixel_changes_little(method, astronaut):
    pixels = astronaut[::2, ::2, 1] * np.uint16(16)
    hot = pixels.copy()
    hot[200, 9] = 65535
    assert imgseg.agreement(method(hot), method(pixels).labels).ari > 0.9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_limit_of_a_float_type_is_left_out(method, photo, dtype):
    pixels = photo.astype(dtype)
    pixels[:5] = np.finfo(dtype).min
    declared = imgseg.Image(pixels, nodata=float(f"{pixels.min():.6g}"))
    wanted = method(np.where(pixels < 0, np.nan, pixels)).labels
    assert np.array_equal(method(declared).labels, wanted)
    assert not wanted[:5].any()


@pytest.mark.parametrize("scale", [1e-300, 1e200])
def test_samples_whose_squares_no_float_holds_are_refused(method, photo, scale):
    with pytest.raises(InputError, match="rescale"):
        method(photo * scale)


def test_any_layout_works_and_is_left_unchanged(method, photo):
    wanted = method(photo).labels
    writable = photo.copy()
    strided = np.repeat(photo, 2, axis=1)[:, ::2]
    for same in (writable, strided, np.asfortranarray(photo), PIL.Image.fromarray(photo)):
        assert np.array_equal(method(same).labels, wanted)
    assert np.array_equal(writable, photo)
    deep = photo.astype(np.uint16)
    assert np.array_equal(method(deep.astype(">u2")).labels, method(deep).labels)


def test_colours_under_alpha_zero_change_nothing(method, photo, random):
    pixels = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    pixels[20:50, 30:61] = 0
    noisy = pixels.copy()
    noisy[20:50, 30:61, :3] = random.integers(0, 256, (30, 31, 3))
    labels = method(noisy).labels
    assert np.array_equal(labels, method(pixels).labels)
    assert np.array_equal(labels == 0, pixels[..., 3] == 0)
    assert method(pixels * 0).n_segments == 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 3), (3, 20_000), (700, 1)])
def test_odd_sizes(method, shape, random):
    result = method(random.integers(0, 256, (*shape, 3), np.uint8))
    assert np.array_equal(np.unique(result.labels), np.arange(1, result.n_segments + 1))
    assert result.mean_image().shape == (*shape, 3)


@pytest.mark.parametrize("name", ["kmeans", "learned", "ward"])
def test_two_colours_are_two_segments(name):
    for pixels in (
        halves(1000, 3000, np.uint16),
        halves(False, True, bool, 50),
        halves(0.1, 0.7, float, 50),
    ):
        for k in (5, "auto"):
            assert same_partition(METHODS[name](pixels, k).labels, pixels)


@pytest.mark.parametrize(
    "bad",
    [np.zeros(5), np.zeros((0, 5)), np.eye(2) * 1j, "a.png", np.ma.masked_equal(np.eye(2), 0)],
)
def test_what_is_no_image_is_refused(method, bad):
    with pytest.raises(InputError):
        method(bad)
