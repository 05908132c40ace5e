"""What holds for every row of the table of methods."""

import inspect
from functools import partial

import numpy as np
import PIL.Image
import pytest
from skimage.measure import label

import imgseg
from imgseg import InputError
from imgseg.runtime.threads import thread_limit
from imgseg.segmentation.methods import METHODS
from tests.helpers import halves, same_partition

# A method that needs a trained model is tested with its trainer.
READY = [name for name in METHODS if not METHODS[name].takes("model")]
SETTINGS = {name: partial(imgseg.segment, method=name) for name in READY}
SETTINGS["ward"] = partial(imgseg.segment, linkage="ward")


@pytest.fixture(params=SETTINGS)
def method(request):
    return SETTINGS[request.param]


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
    result = method(noisy)
    labels = result.labels
    assert np.array_equal(labels, method(pixels).labels)
    assert not labels[pixels[..., 3] == 0].any()
    assert result.background or labels[pixels[..., 3] > 0].all()
    assert method(pixels * 0).n_segments == 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 3), (3, 20_000), (700, 1)])
def test_odd_sizes(method, shape, random):
    result = method(random.integers(0, 256, (*shape, 3), np.uint8))
    found = set(np.unique(result.labels)) - ({0} if result.background else set())
    assert found == set(range(1, result.n_segments + 1))
    assert result.mean_image().shape == (*shape, 3)


@pytest.mark.parametrize("name", ["kmeans", "merge", "ward"])
def test_two_colours_are_two_segments(name):
    for pixels in (
        halves(1000, 3000, np.uint16),
        halves(False, True, bool, 50),
        halves(0.1, 0.7, float, 50),
    ):
        for k in (5, "auto"):
            assert same_partition(SETTINGS[name](pixels, k=k).labels, pixels)


@pytest.mark.parametrize(
    "bad",
    [np.zeros(5), np.zeros((0, 5)), np.eye(2) * 1j, "a.png", np.ma.masked_equal(np.eye(2), 0)],
)
def test_what_is_no_image_is_refused(method, bad):
    with pytest.raises(InputError):
        method(bad)


def test_a_buffer_can_be_reused_at_once(method, photo):
    wanted = method(photo)
    for shared in (lambda buffer: buffer, lambda buffer: np.broadcast_to(buffer, buffer.shape)):
        buffer = photo.copy()
        result = method(shared(buffer))
        buffer[:] = 0
        assert np.array_equal(result.centers, wanted.centers)
        assert np.array_equal(result.mean_image(), wanted.mean_image())


def test_a_dendrogram_outlives_its_buffer(photo):
    buffer = photo.copy()
    tree = imgseg.dendrogram(buffer)
    buffer[:] = 0
    assert np.array_equal(tree.cut(5).centers, imgseg.merge(photo, 5).centers)


def test_what_lies_outside_a_mask_changes_nothing(method, photo, random):
    mask = np.ones(photo.shape[:2], bool)
    mask[20:50, 30:61] = False
    noisy = np.where(mask[..., np.newaxis], photo, random.integers(0, 256, photo.shape, np.uint8))
    labels = method(noisy, mask=mask).labels
    assert np.array_equal(labels, method(photo, mask=mask))
    assert not labels[~mask].any()


def test_no_piece_is_left_under_the_least_area(method, photo):
    result = method(photo, connected=True, min_area=20)
    assert np.bincount(result.labels.ravel())[1:].min(initial=20) >= 20
    assert label(result.labels, connectivity=1).max() == result.n_segments


@pytest.mark.parametrize("name", READY)
def test_the_row_agrees_with_the_public_function(name, photo):
    function = getattr(imgseg, {"qtd": "quadtree"}.get(name, name))
    parameters = inspect.signature(function).parameters
    for option in METHODS[name].all_options:
        assert parameters[option.name].default == option.default
    assert np.array_equal(function(photo), SETTINGS[name](photo))


def test_a_notebook_shows_the_overlay(method, photo):
    result = method(photo)
    assert np.array_equal(imgseg.read_image(result._repr_png_()), imgseg.overlay(photo, result))


def test_an_option_without_effect_is_refused(photo):
    for name, options in (("qtd", {"k": 3}), ("qtd", {"space": "lab"}), ("merge", {"spatial": 1})):
        with pytest.raises(imgseg.OptionError, match=f"`{min(options)}` has no effect"):
            imgseg.segment(photo, name, **options)
    with pytest.raises(TypeError, match="colour"):
        imgseg.segment(photo, colour=3)
