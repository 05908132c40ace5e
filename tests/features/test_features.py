import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.color import rgb2lab
from skimage.measure import regionprops

import imgseg
from imgseg import Image
from imgseg.features.colour_spaces import to_lab, to_oklab
from imgseg.features.histogram import distinct_colours
from imgseg.features.points import Scaling, feature_points, normalization
from imgseg.features.value_range import display_range, value_range
from imgseg.labels.segments import segment_means

shapes = st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3, 4]))


def check_histogram(samples, valid):
    colours, counts, index = distinct_colours(samples, valid)
    kept = np.ones(index.shape, bool) if valid is None else valid
    assert np.array_equal(colours[index[kept]], samples[kept])
    assert (index[~kept] == -1).all()
    assert len(colours) == len(np.unique(samples[kept], axis=0))
    assert np.array_equal(counts, np.bincount(index[kept], minlength=len(counts)))


@given(arrays(np.uint8, shapes), st.sampled_from(["u1", "u2", "f4", "i8"]), st.booleans())
def test_histogram_against_unique(values, dtype, masked):
    check_histogram(values.astype(dtype), values[..., 0] % 3 > 0 if masked else None)


def test_histogram_grows_and_folds_signed_zeros(random):
    check_histogram(random.integers(0, 50, (400, 400, 3), np.uint16), None)
    assert distinct_colours(np.array([[[0.0], [-0.0]]])).counts.tolist() == [2]


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_value_range_is_the_widest_percentile_span(dtype, photo):
    pixels = (photo // [1, 2, 3]).astype(dtype)
    low, high = np.percentile(pixels.reshape(-1, 3).astype(float), [0.1, 99.9], axis=0)
    assert value_range(Image(pixels)) == pytest.approx((low.min(), high.max(), (high - low).max()))


def test_a_zero_span_falls_back_to_the_full_one():
    pixels = np.zeros((100, 100), np.uint8)
    pixels[3, 3] = 9
    assert value_range(Image(pixels)).span == 9


def test_photos_keep_their_levels_and_measurements_are_stretched(photo):
    assert display_range(Image(photo * np.uint16(257))) == (0, 65535)
    assert display_range(Image(photo / 255)) == (0, 1)
    assert display_range(Image(photo * np.uint16(16)))[1] < 4096


def test_colour_spaces(random):
    rgb = random.random((50, 3)) ** 3
    assert to_lab(rgb) == pytest.approx(rgb2lab(rgb), abs=0.02)
    # The values for red and white in the CSS Color 4 specification.
    wanted = np.array([[62.796, 22.486, 12.585], [100, 0, 0]])
    assert to_oklab(np.array([[1.0, 0, 0], [1, 1, 1]])) == pytest.approx(wanted, abs=0.002)


def test_mixed_features_need_normalising():
    climate = np.array([[17, 500], [13, 900], [5, 0], [20, 1000]], float)
    assert np.linalg.norm(climate[0] - climate[1]) == pytest.approx(400.02, abs=0.005)
    scaled = Scaling(normalization(climate, np.ones(4), "minmax")).apply(climate)
    assert scaled[:2] == pytest.approx(np.array([[0.8, 0.5], [0.533, 0.9]]), abs=5e-4)
    assert np.linalg.norm(scaled[0] - scaled[1]) == pytest.approx(0.4807, abs=5e-5)


def test_zscores_are_over_pixels_not_colours(photo):
    points = feature_points(Image(photo // 32), normalize="zscore")
    per_pixel = points.values[points.rows.ravel()]
    assert per_pixel.mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert per_pixel.std(axis=0) == pytest.approx(1)


def test_position_separates_patches_of_one_colour():
    pixels = np.zeros((10, 60), np.uint8)
    pixels[:, 20:40] = 255
    labels = imgseg.kmeans(pixels, 3, spatial=1).labels
    assert len({labels[0, 0], labels[0, 30], labels[0, 59]}) == 3


def test_texture_separates_areas_of_one_mean(random):
    pixels = np.full((40, 80), 128, np.uint8)
    pixels[:, 40:] = random.integers(108, 149, (40, 40))
    labels = imgseg.kmeans(pixels, 2, texture=8).labels
    assert imgseg.agreement(labels, np.indices(pixels.shape)[1] // 40).ari > 0.85


def test_segment_statistics_against_scikit_image(photo):
    labels = imgseg.kmeans(photo, 5).labels
    means, areas = segment_means(photo, labels, 5)
    for at, region in enumerate(regionprops(labels, photo)):
        assert (areas[at], *means[at]) == pytest.approx((region.area, *region.intensity_mean))
