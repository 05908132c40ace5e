import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.metrics import peak_signal_noise_ratio

import imgseg
from imgseg import Image, OptionError, quadtree
from imgseg.metrics.fidelity import fidelity
from imgseg.segmentation import result as segmentation
from imgseg.segmentation.leaf_errors import measure_leaves
from imgseg.segmentation.quadtree import Pyramid

shapes = st.tuples(st.integers(1, 21), st.integers(1, 21), st.sampled_from([1, 3, 5]))
pictures = arrays(np.uint8, shapes, elements=st.sampled_from([0, 3, 9, 200, 255]))


def by_recursion(pixels, threshold, min_block=1, max_block=None):
    leaves = []

    def visit(y, x, side):
        block = pixels[y : y + side, x : x + side].reshape(-1, pixels.shape[2]).astype(float)
        block = block[np.isfinite(block).all(axis=1)]
        if not len(block):
            return
        if side > (max_block or side) or (
            side > min_block and np.ptp(block, axis=0).max() > threshold
        ):
            for down, across in np.ndindex(2, 2):
                visit(y + down * side // 2, x + across * side // 2, side // 2)
        else:
            leaves.append((y, x, side))

    visit(0, 0, 1 << (max(pixels.shape[:2]) - 1).bit_length())
    labels = np.zeros(pixels.shape[:2], int)
    for label, (y, x, side) in enumerate(sorted(leaves), 1):
        labels[y : y + side, x : x + side] = label
    return labels * np.isfinite(pixels).all(axis=2)


@given(
    pictures,
    st.sampled_from([0, 3, 8.5, 9, 255]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([None, 4, 8]),
)
def test_against_recursion(pixels, threshold, min_block, max_block):
    result = quadtree(pixels, threshold, min_block=min_block, max_block=max_block)
    assert np.array_equal(result.labels, by_recursion(pixels, threshold, min_block, max_block))
    assert result.n_segments == result.labels.max()


@given(pictures, st.sampled_from([0, 9]))
def test_left_out_pixels_against_recursion(values, threshold):
    pixels = np.where(values == 200, np.nan, values - 50.0)[..., :1]
    result = quadtree(pixels, threshold)
    assert np.array_equal(result.labels, by_recursion(pixels, threshold))
    pyramid = Pyramid(Image(pixels))
    count, errors = measure_leaves(pyramid.image, pyramid.leaf_levels(threshold), 1)
    assert count == result.n_segments
    assert errors == pytest.approx(fidelity(pyramid.image, result.mean_image(), 1))


@pytest.mark.parametrize(("pair", "distance"), [((0, 1), 50), ((1, 2), 205), ((2, 0), 255)])
def test_the_distance_is_chebyshevs(pair, distance):
    pixels = np.array([[(0, 100, 250), (50, 100, 200), (255, 150, 50)]], np.uint8)[:, pair]
    assert [quadtree(pixels, t).n_segments for t in (distance - 1, distance)] == [2, 1]


def test_a_range_wider_than_a_signed_type_holds():
    pixels = np.array([[-32768, 32767]], np.int16)
    assert [quadtree(pixels, t).n_segments for t in (65534, 65535)] == [2, 1]


def test_a_percentage_is_of_the_value_range(photo):
    span = np.ptp(np.percentile(photo, [0.1, 99.9], axis=(0, 1)), axis=0).max()
    assert np.array_equal(quadtree(photo, "5%").labels, quadtree(photo, span / 20).labels)


@pytest.mark.parametrize("threshold", [0, 16, 100, 255])
def test_leaf_errors_are_those_of_the_mean_picture(threshold, astronaut):
    pixels = np.tile(astronaut, (3, 2, 1))[:1101, :999]
    [row] = imgseg.compare(pixels, [threshold], silhouette=False)
    result = quadtree(pixels, threshold)
    mean = result.mean_image()
    assert row["segments"] == result.n_segments
    assert row["largest_error"] == np.abs(mean.astype(int) - pixels).max() <= threshold
    assert row["psnr"] == (
        pytest.approx(peak_signal_noise_ratio(pixels, mean)) if threshold else None
    )


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": -1},
        {"threshold": "x"},
        {"threshold": np.nan},
        {"min_block": 3},
        {"min_block": 8, "max_block": 4},
    ],
)
def test_bad_options(options, photo):
    with pytest.raises(OptionError):
        quadtree(photo, **options)


def test_two_results_work_out_their_centres_at_the_same_time(photo, monkeypatch):
    both = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(segmentation, "segment_means", lambda *_: [both.wait()])
    results = [imgseg.quadtree(photo) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda result: result.centers, results)) == [0, 1]
