import numpy as np
import pytest
from scipy.signal import correlate

import imgseg
from imgseg.nn.convolution import FeatureMaps, convolve, weight_gradient
from imgseg.nn.weights import Layer

# The widths lie on both sides of a block's, and the largest planes are shared among threads.
SHAPES = [(1, 1), (30, 1), (5, 7), (2, 23), (1, 24), (70, 90)]


def random_maps(random, channels, shape):
    maps = FeatureMaps.empty(2, channels, *shape)
    maps.values[...] = random.normal(size=maps.values.shape)
    return maps


def padded(maps):
    return np.pad(maps.values, ((0, 0), (0, 0), (1, 1), (1, 1))).astype(float)


@pytest.fixture
def layer(random):
    return Layer(random.normal(size=(8, 3, 3, 3)).astype("f4"), random.normal(size=8).astype("f4"))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_convolution_against_scipy(shape, layer, random):
    inputs = random_maps(random, 3, shape)
    wanted = [
        [correlate(picture, taps, "valid")[0] + bias for taps, bias in zip(*layer, strict=True)]
        for picture in padded(inputs)
    ]
    assert np.allclose(convolve(inputs, layer, relu=False).values, wanted, atol=1e-4)
    result = convolve(inputs, layer, relu=True)
    assert np.allclose(result.values, np.maximum(wanted, 0), atol=1e-4)
    assert np.count_nonzero(result.buffer) == np.count_nonzero(result.values)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_weight_gradient_against_numpy(shape, random):
    inputs, gradient = random_maps(random, 3, shape), random_maps(random, 8, shape)
    windows = np.lib.stride_tricks.sliding_window_view(padded(inputs), (3, 3), axis=(2, 3))
    wanted = np.einsum("noyx,niyxab->oiab", gradient.values, windows)
    assert np.allclose(weight_gradient(inputs, gradient), wanted, atol=1e-3)


def test_the_number_of_threads_changes_no_bit(layer, random):
    inputs, results = random_maps(random, 3, (90, 90)), []
    for threads in (1, 3):
        with imgseg.thread_limit(threads):
            results.append(convolve(inputs, layer, relu=False).buffer)
    assert np.array_equal(*results)


def test_weights_that_do_not_fit_are_refused(layer, random):
    with pytest.raises(ValueError, match="cannot convolve 4 channels"):
        convolve(random_maps(random, 4, (5, 5)), layer, relu=True)
