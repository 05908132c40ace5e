"""Polygons against shapely and GDAL's rasteriser."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from rasterio.features import rasterize
from scipy import ndimage
from shapely.geometry import shape

from imgseg import OptionError
from imgseg.labels.contours import find_contours, polygons, slit_polygons

sides = array_shapes(min_dims=2, max_dims=2, max_side=9)
labellings = arrays(np.int32, sides, elements=st.sampled_from([0, 1, 5, -2]), fill=st.nothing())


def speckled(seed):
    """Blobs, specks, holes within holes, and pixels that touch at corners."""
    random = np.random.default_rng(seed)
    noise = random.random((2 + seed % 3, 30, 40))
    labels = ndimage.gaussian_filter(noise, (0, seed % 4, seed % 4)).argmax(axis=0)
    return np.where(random.random(labels.shape) < 0.04, 0, labels).astype(np.int32)


def drawn(geometries, size):
    pairs = [(geometry, label) for label, geometry in geometries]
    return rasterize(pairs, size, dtype="int32") if pairs else np.zeros(size, np.int32)


def check_exact(labels):
    found = polygons(labels)
    assert list(found) == np.setdiff1d(labels, 0).tolist()
    assert np.array_equal(drawn(found.items(), labels.shape), labels)
    for label, geometry in found.items():
        whole = shape(geometry)
        assert whole.is_valid, shapely.is_valid_reason(whole)
        assert whole.area == (labels == label).sum()
        assert shapely.equals_exact(whole, shapely.orient_polygons(whole))


def check_simplified(labels, tolerance):
    filled = labels + 3  # With no background, the polygons must tile the picture.
    exact, simple = ([*map(shape, polygons(filled, each).values())] for each in (0, tolerance))
    assert shapely.is_valid(simple).all(), shapely.is_valid_reason(simple)
    assert shapely.coverage_is_valid(simple)
    assert shapely.area(simple).sum() == shapely.union_all(simple).area == labels.size
    for before, after in zip(exact, simple, strict=True):
        holes = (shapely.get_num_interior_rings(shapely.get_parts(g)) for g in (before, after))
        assert np.array_equal(*holes)
        assert shapely.hausdorff_distance(before.boundary, after.boundary) <= tolerance + 1e-9
    kept = {label - 3: each for label, each in polygons(filled, tolerance).items() if label != 3}
    assert polygons(labels, tolerance).keys() == kept.keys()


@given(labellings, st.sampled_from([0.5, 1, 2.5, 100]))
def test_any_small_map(labels, tolerance):
    check_exact(labels)
    check_simplified(labels, tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_speckled_maps(seed):
    check_exact(speckled(seed))
    check_simplified(speckled(seed), (1, 2, 5, 40)[seed // 3])


@pytest.mark.parametrize("tolerance", [0, 1.5, 9])
@pytest.mark.parametrize("seed", range(6))
def test_slits_enclose_the_same_area(seed, tolerance):
    labels = speckled(seed)
    slit = list(slit_polygons(find_contours(labels, tolerance)))
    parts = [
        (label, part)
        for label, geometry in polygons(labels, tolerance).items()
        for part in shapely.get_parts(shape(geometry))
    ]
    for (label, points), (true_label, part) in zip(slit, parts, strict=True):
        assert (label, shapely.Polygon(points).area) == pytest.approx((true_label, part.area))
        assert tolerance or part.covers(shapely.LinearRing(points))
    if not tolerance:
        rings = [(label, shapely.Polygon(points)) for label, points in slit]
        assert np.array_equal(drawn(rings, labels.shape), labels)


def test_simplifying_pays_and_spares_a_single_pixel():
    y, x = np.mgrid[:200, :200]
    labels = (np.hypot(x - 100, y - 100) < 80).astype(int)
    labels[2, 2] = 2
    exact, simple = polygons(labels), polygons(labels, 1)
    assert len(simple[1]["coordinates"][0]) < len(exact[1]["coordinates"][0]) / 6
    assert shape(simple[1]).area == pytest.approx(shape(exact[1]).area, rel=0.01)
    assert simple[2] == exact[2]
    with pytest.raises(OptionError, match="simplify"):
        polygons(labels, -1)
