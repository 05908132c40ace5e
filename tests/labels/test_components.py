import numpy as np
import pytest
from skimage.measure import label

from imgseg.labels.components import connected_components, sieve


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (40, 50), (600, 500)])
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_components_equal_scikit_image(random, shape, classes):
    labels = random.integers(0, classes, shape, np.int32)
    components, count = connected_components(labels)
    assert np.array_equal(components, label(labels, connectivity=1))
    assert count == components.max()


@pytest.mark.parametrize("min_area", [2, 5, 40])
def test_small_components_go_and_the_others_stay(random, min_area):
    labels = random.integers(1, 4, (40, 50), np.int32)
    components = label(labels, connectivity=1)
    large = np.bincount(components.ravel())[components] >= min_area
    assert np.array_equal(sieve(labels, min_area, drop=True), labels * large)
    joined = sieve(labels, min_area, drop=False)
    assert np.array_equal(joined[large], labels[large])
    assert np.bincount(label(joined, connectivity=1).ravel())[1:].min() >= min_area


def test_a_component_joins_its_largest_neighbour_and_an_island_stays():
    labels = np.array([[1, 1, 2, 3, 3, 3, 0, 4]], np.int32)
    assert sieve(labels, 2, drop=False).tolist() == [[1, 1, 3, 3, 3, 3, 0, 4]]
