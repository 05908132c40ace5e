import numpy as np
import pytest

from imgseg.runtime import simd
from imgseg.runtime.jit import kernel


@kernel
def _use_every_function(values, result):
    simd.preload(values, 1 << 30)
    scaled = simd.multiply_add(simd.load(values, 1), simd.broadcast(2), simd.load(values, 10))
    simd.store(result, 3, simd.maximum(scaled, simd.broadcast(0.0)))
    return simd.sum_lanes(simd.load(values, 5))


def test_the_compiled_functions_equal_their_python_bodies(random):
    values = random.integers(-9, 10, (4, 5)).astype(np.float32)
    values[0, 1] = np.nan
    compiled, interpreted = np.full((2, 3, 4), -1, np.float32)
    total = _use_every_function(values, compiled)
    assert total == _use_every_function.function(values, interpreted)
    assert np.array_equal(compiled, interpreted, equal_nan=True)


def test_an_array_of_another_type_is_refused():
    with pytest.raises(TypeError, match="C-contiguous float32"):
        _use_every_function(np.zeros(20), np.zeros(20))
