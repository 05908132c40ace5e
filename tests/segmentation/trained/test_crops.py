import numpy as np
import pytest
from scipy import ndimage

from imgseg.segmentation.trained.crops import Canvas, CropSampler, crop, random_axes, target_maps
from imgseg.segmentation.trained.examples import gather_examples


def test_the_warp_against_scipy(random):
    planes = random.normal(size=(2, 30, 40)).astype(np.float32)
    maps = random.integers(1, 9, (1, 60, 80), np.uint8)
    axes, centre = random_axes(random), np.array([10.3, 70.1])
    seen_planes, seen_maps = crop(Canvas(planes, maps, 0.5), axes, centre, 32)
    places = centre[:, None, None] + np.einsum("ab,byx->ayx", axes, np.indices((32, 32)) - 15.5)
    for seen, plane in zip(seen_planes, planes, strict=True):
        wanted = ndimage.map_coordinates(plane, places / 2 - 0.5, order=1, mode="reflect")
        assert seen == pytest.approx(wanted, abs=1e-5)
    wanted = ndimage.map_coordinates(maps[0], places - 0.5, order=0, mode="grid-constant")
    assert np.array_equal(seen_maps[0], wanted)
    assert not wanted.all()


def test_a_rare_class_is_visited_often(random):
    maps = np.ones((1, 300, 300), np.uint8)
    maps[0, :3, :3] = 2
    sampler = CropSampler([Canvas(maps.astype(np.float32), maps, 1)], 2)
    assert 0.2 < np.mean([sampler.draw_point(random)[1].max() < 3 for _ in range(300)]) < 0.4


def test_touching_objects_have_a_valley_between_them():
    objects = np.zeros((15, 26), int)
    objects[2:13, 2:13], objects[2:13, 13:24] = 1, 2
    [example] = gather_examples([objects], [objects], "objects").examples
    _, depths, weights = target_maps(example, 1)
    assert depths[7, [0, 7, 12, 13, 18]].tolist() == [0, 255, 23, 23, 255]
    assert weights[7, 12] > 1.9 * weights[7, 7]
