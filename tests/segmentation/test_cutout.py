from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

import imgseg
from imgseg.segmentation.cutout.foreground import ObjectFinder, cutout
from imgseg.segmentation.cutout.hints import Hints
from imgseg.segmentation.cutout.refinement import _vote, sunflower_offsets
from imgseg.segmentation.cutout.regions import _shortest_paths
from scripts.benchmark.cutout import bsds_objects


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def disc(x, y, radius, shape=(90, 140)):
    down, across = np.indices(shape)
    return np.hypot(across - x, down - y) < radius


LEFT, RIGHT = disc(38, 45, 24), disc(102, 45, 22)


@pytest.fixture
def pair(random):
    """Two things on unevenly lit paper."""
    pixels = np.linspace(215, 245, 140)[:, np.newaxis] + random.normal(0, 2, (90, 140, 3))
    pixels[LEFT] -= (30, 160, 150)
    pixels[RIGHT] -= (190, 120, 40)
    return pixels.astype(np.uint8)


def scribbles(keep, drop, values=(1, 2)):
    markers = np.zeros(LEFT.shape, np.int32)
    markers[45, keep - 8 : keep + 8], markers[45, drop - 8 : drop + 8] = values
    return markers


@pytest.mark.parametrize(
    ("hints", "truth"),
    [
        ({}, LEFT | RIGHT),
        ({"box": (10, 17, 67, 74)}, LEFT),
        ({"box": (81, 24, 124, 67)}, RIGHT),
        ({"box": (0, 0, 140, 90)}, LEFT | RIGHT),
        ({"keep": [(38, 45)], "drop": [(102, 45)]}, LEFT),
        ({"keep": [(38, 45), (102, 45)]}, LEFT | RIGHT),
        ({"drop": [(38, 45)]}, RIGHT),
        ({"box": (10, 17, 130, 74), "drop": (102, 45)}, LEFT),
        ({"markers": scribbles(102, 38)}, RIGHT),
        ({"markers": scribbles(38, 102, (255, 2))}, LEFT),
    ],
)
def test_each_kind_of_hint_picks_the_object(pair, hints, truth):
    mask = cutout(pair, **hints)
    assert mask.dtype == bool
    assert iou(mask, truth) > 0.97


@pytest.mark.parametrize("scale", [1, 9])
def test_hints_are_obeyed_however_perverse(photo, random, scale):
    pixels = photo.repeat(scale, axis=0).repeat(scale, axis=1)
    box = np.array([7, 5, 80, 70]) * scale + 1
    for _ in range(3 if scale == 1 else 1):
        keep = random.integers(box[:2], box[2:] - 1, (5, 2))
        drop = keep + np.array([1, 0])
        mask = cutout(pixels, box, keep, drop)
        assert mask[*keep.T[::-1]].all()
        assert not mask[*drop.T[::-1]].any()
        assert mask[box[1] : box[3], box[0] : box[2]].sum() == mask.sum()


def test_a_large_picture_is_outlined_at_its_own_resolution(random):
    shape = (1100, 1500)
    truth = disc(700, 560, 430, shape) & ~disc(760, 500, 150, shape)
    pixels = np.where(truth, 60, 200) + random.integers(-5, 6, shape)
    wrong = cutout(pixels.astype(np.uint8)) != truth
    assert wrong.sum() < 0.1 * 2 * np.pi * (430 + 150)


def test_a_small_object_gets_a_closer_look(random):
    truth = disc(1200, 300, 25, (1100, 1500))
    pixels = np.where(truth, 60, 200) + random.integers(-5, 6, truth.shape)
    assert iou(cutout(pixels.astype(np.uint8), keep=[(1200, 300)]), truth) > 0.97


def test_a_soft_shadow_is_left_behind(pair):
    shadow = ndimage.gaussian_filter(np.roll(LEFT | RIGHT, (7, 4), (0, 1)) * 0.3, 4)
    shaded = pair * np.where(LEFT | RIGHT, 1, 1 - shadow)[..., np.newaxis]
    assert iou(cutout(shaded.astype(np.uint8)), LEFT | RIGHT) > 0.96


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels[..., 1],
        lambda pixels: pixels * np.uint16(257),
        lambda pixels: pixels / np.float32(255),
        lambda pixels: pixels * 0.01 - 700,
        lambda pixels: np.dstack([pixels, pixels]).astype(np.int16),
        lambda pixels: pixels[..., 1] < 150,
    ],
)
def test_any_samples(pair, convert):
    assert iou(cutout(convert(pair), (10, 17, 67, 74)), LEFT) > 0.97


def test_what_is_left_out_is_never_object(pair):
    pixels = pair / 255
    pixels[40:44, 30:34] = np.nan
    mask = cutout(pixels, (10, 17, 67, 74))
    assert not mask[40:44, 30:34].any()
    assert iou(mask, LEFT) > 0.96
    with pytest.raises(imgseg.InputError, match="31,41 is transparent or missing"):
        cutout(pixels, keep=[(31, 41)])
    assert iou(cutout(np.dstack([pair, np.uint8(255) * LEFT])), LEFT) > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (2, 2), (3, 400)])
def test_tiny_pictures(random, shape):
    assert cutout(random.integers(256, size=shape, dtype=np.uint8), keep=[(0, 0)])[0, 0]


def test_a_flat_picture_has_no_subject_but_follows_points():
    flat = np.full((20, 30), 9, np.uint8)
    with pytest.raises(imgseg.InputError, match="nothing stands out"):
        cutout(flat)
    mask = cutout(flat, keep=[(4, 10)], drop=[(25, 10)])
    assert np.array_equal(mask, np.indices(flat.shape)[1] < 15)


@pytest.mark.parametrize(
    ("hints", "words"),
    [
        ({"box": (140, 0, 150, 90)}, "outside the picture, which is 140×90"),
        ({"box": (-9, 0, -1, 50)}, "outside the picture"),
        ({"box": (50, 10, 20, 40)}, "is empty"),
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": (0, 0, np.nan, 5)}, "four numbers"),
        ({"keep": [(45, 100)]}, "45,100 is outside"),
        ({"drop": [(-1, 3)]}, "-1,3 is outside"),
        ({"keep": [(1e300, 3)]}, "is outside"),
        ({"keep": [1, 2, 3]}, "list of points"),
        ({"keep": "5,5"}, "list of points"),
        ({"keep": [(5, 6)], "drop": [(9, 9), (5, 6)]}, "5,6 is to be both"),
        ({"keep": [(50, 6)], "box": (0, 0, 50, 50)}, "outside `box`"),
        ({"markers": scribbles(38, 102), "drop": [(38, 45)]}, "38,45 is to be both"),
        ({"markers": scribbles(38, 102, (1, 3))}, "another value at 94,45"),
        ({"markers": scribbles(38, 102).T}, "transposed"),
        ({"markers": 0 * LEFT}, "marks nothing"),
        ({"linkage": "ward"}, "learned, semantic"),
    ],
)
def test_bad_hints_get_one_line(pair, hints, words):
    with pytest.raises(imgseg.ImgsegError, match=words) as caught:
        cutout(pair, **hints)
    assert "\n" not in str(caught.value)


def test_threads_change_nothing(photo):
    with imgseg.thread_limit(1):
        alone = cutout(photo, (20, 0, 70, 60))
    assert np.array_equal(alone, cutout(photo, (20, 0, 70, 60)))


@pytest.mark.usefixtures("dinov2")
def test_the_semantic_linkage_takes_part(pair, photo):
    assert iou(cutout(pair, (10, 17, 67, 74), linkage="semantic"), LEFT) > 0.97
    masks = [cutout(photo, (5, 0, 80, 78), linkage=name) for name in ("learned", "semantic")]
    assert not np.array_equal(*masks)


def test_shortest_paths_run_both_ways_and_through_free_edges():
    graph = SimpleNamespace(regions=range(3), edges=np.array([[0, 1], [0, 2], [1, 2]]))
    lengths = _shortest_paths(graph, np.float32([0, 5, 2]))
    assert lengths.tolist() == [[0, 0, 2], [0, 0, 2], [2, 2, 0]]


@pytest.fixture(scope="module")
def val_objects(data):
    """The benchmark's objects. The weights never saw BSDS500 val."""
    return bsds_objects("val")


@pytest.mark.parametrize(
    ("linkage", "stride", "floor"), [("learned", 3, 0.86), ("semantic", 9, 0.85)]
)
def test_accuracy_from_a_box_on_real_photos(val_objects, linkage, stride, floor, request):
    if linkage == "semantic":
        request.getfixturevalue("dinov2")
    scores = [
        iou(cutout(a, box, linkage=linkage), truth) for a, truth, box in val_objects[::stride]
    ]
    assert np.mean(scores) > floor


def test_votes_agree_with_their_definition(random):
    colours, sides = random.random((3, 9, 11), np.float32), random.random((9, 11), np.float32)
    half, votes = sunflower_offsets(10, 3), _vote(colours, sides, 3)
    for y, x in np.ndindex(sides.shape):
        places = tuple((np.vstack([half, -half]) + np.array([y, x])).clip(0, (8, 10)).T)
        gaps = ((colours[:, *places].T - colours[:, y, x]) ** 2).sum(axis=1)
        expected = np.average(sides[places], weights=(gaps + 0.04**2) ** -2)
        assert votes[y, x] == pytest.approx(expected, abs=1e-4)


def test_a_box_that_passes_the_edge_is_clipped():
    pixels = np.full((40, 60, 3), 30, np.uint8)
    pixels[10:, 25:] = 230, 80, 20
    clipped = imgseg.cutout(pixels, (20, 0, 60, 40))
    assert clipped[20:, 30:].all()
    assert np.array_equal(imgseg.cutout(pixels, (20, -7, 75, 41)), clipped)


def test_a_finder_gives_the_same_whatever_it_was_asked_before(astronaut):
    finder, box = ObjectFinder(imgseg.Image(astronaut)), (140, 10, 310, 230)
    for keep, drop in (([], []), ([(150, 200)], [(220, 120)]), ([(220, 120)], [])):
        assert np.array_equal(
            finder.mask(Hints.of(box, keep, drop)), cutout(astronaut, box, keep, drop)
        )
