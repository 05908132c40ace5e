from itertools import pairwise

import numpy as np
import PIL.Image
import pytest
import skimage.data
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed as reference_watershed

import imgseg
from imgseg import OptionError, objects
from imgseg.nn import unet
from imgseg.runtime.notices import collect_notices
from imgseg.runtime.threads import thread_limit
from imgseg.segmentation.objects import network
from imgseg.segmentation.objects.detection import Detector, add_oversized
from imgseg.segmentation.objects.preprocessing import normalise
from imgseg.segmentation.objects.watershed import Detections, resample_labels, watershed
from scripts.benchmark.nuisances import with_mottle, with_scale_bar, with_speck
from scripts.training.objects.nuclei import nuclei, part_of
from scripts.training.objects.scenes import draw_objects


def object_f1(labels, truth):
    return imgseg.object_scores(labels, truth).object_f1


def discs(diameter, pitch=1.8, rows=3, columns=4):
    """Labels of discs in rows. Along a row, their centres lie `pitch` diameters apart."""
    y, x = np.ogrid[: int(diameter * 2 * rows), : int(diameter * (pitch * (columns - 1) + 2))]
    row = y // (2 * diameter)
    column = np.rint((x / diameter - 1) / pitch).clip(0, columns - 1)
    offsets = y - (2 * row + 1) * diameter, x - (column * pitch + 1) * diameter
    return ((np.hypot(*offsets) <= diameter / 2) * (row * columns + column + 1)).astype(int)


def picture(labels, noise=4):
    grain = np.random.default_rng(1).normal(0, noise, labels.shape)
    return (50 + 120 * ndimage.gaussian_filter((labels > 0) * 1.0, 0.6) + grain).astype(np.uint8)


@pytest.fixture(scope="module")
def cells(images):
    return imgseg.read_image(images / "cells.png").pixels


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(("kind", "floor"), [("fluorescent", 0.89), ("brightfield", 0.69)])
def test_accuracy_on_held_out_nuclei(kind, floor):
    pairs = nuclei(kind, "test")
    assert np.mean([object_f1(objects(pixels).labels, truth) for pixels, truth in pairs]) > floor


def test_missing_planes_count_as_zeros(random):
    planes = random.normal(0, 0.3, (3, 21, 35)).astype(np.float32)
    planes[1:] = 0
    assert np.allclose(network.run_network(planes[:1]), network.run_network(planes), atol=1e-3)


def test_a_fifth_of_the_nuclei_is_never_fitted_or_chosen_on():
    assert [at for at in range(20) if part_of(at) == "test"] == [0, 5, 10, 15]


@pytest.mark.parametrize("diameter", [7, 17])
def test_tiles_leave_no_seams(monkeypatch, diameter):
    pixels = picture(discs(diameter, 0.95, 6, 15))
    whole = objects(pixels, diameter=diameter).labels
    monkeypatch.setattr(unet, "_MAX_TILE_SIDE", 96)
    with thread_limit(2):
        tiled = objects(pixels, diameter=diameter).labels
    assert np.mean((tiled > 0) != (whole > 0)) < 0.002
    assert object_f1(tiled, whole) > 0.98


@pytest.mark.parametrize("prominence", [5, 20, 45])
def test_the_watershed_equals_scikit_images_from_h_maxima(random, prominence):
    smooth = ndimage.gaussian_filter(random.normal(size=(70, 90)), 3)
    heights = (smooth / smooth.max() * 200 + 55).clip(0).astype(np.uint8)
    cross = ndimage.generate_binary_structure(2, 1)
    basins = watershed(heights, prominence)
    labels = basins.parents[basins.labels]
    assert np.array_equal(labels > 0, heights > 0)
    assert np.array_equal(
        np.bincount(labels.ravel(), minlength=len(basins.areas))[1:], basins.areas[1:]
    )
    # scikit-image breaks no tie between equal peaks, and wants even an island to rise by that much.
    raised = (heights + 100.0 + random.uniform(0, 1e-3, heights.shape)) * (heights > 0)
    markers, count = ndimage.label(h_maxima(raised, prominence - 0.5, cross))
    assert np.count_nonzero(basins.areas) == count > 5
    assert (
        imgseg.agreement(
            labels + 1, reference_watershed(-raised, markers, mask=heights > 0) + 1
        ).ari
        > 0.95
    )


@pytest.mark.parametrize("shape", [(200, 333), (20, 31)])
def test_outlines_follow_the_interpolated_logits(random, shape):
    logits = (ndimage.gaussian_filter(random.normal(size=(40, 62)), 2) * 200).astype(np.int8)
    labels = ndimage.label(logits > 0, np.ones((3, 3)))[0]
    zoom = np.divide(shape, logits.shape)
    fine = ndimage.zoom(logits - 0.5, zoom, order=1, mode="nearest", grid_mode=True)
    nearest = ndimage.zoom(labels, zoom, order=0, mode="nearest", grid_mode=True)
    found = resample_labels(labels, logits, shape)
    assert np.array_equal((found > 0)[abs(fine) > 1e-6], (fine > 0)[abs(fine) > 1e-6])
    assert np.array_equal(found[found * nearest > 0], nearest[found * nearest > 0])


@pytest.mark.parametrize("diameter", [6, 11, 25, 60, 200])
@pytest.mark.parametrize("pitch", [1.8, 0.95])
def test_discs_of_any_size_apart_or_touching(diameter, pitch):
    truth = discs(diameter, pitch, rows=2 if diameter > 50 else 5)
    found = objects(picture(truth))
    assert found.n_segments == truth.max()
    assert object_f1(found.labels, truth) == 1
    assert np.count_nonzero(found.labels) == pytest.approx(
        np.count_nonzero(truth), rel=1.5 / diameter + 0.025
    )


@pytest.mark.parametrize("pitch", [0.95, 1.05])
@pytest.mark.parametrize("diameter", [5, 6, 7, 8, 10, 12, 14])
def test_chains_of_small_objects_are_not_taken_for_mottle_or_for_rods(diameter, pitch):
    truth = discs(diameter, pitch, rows=20, columns=30)
    # The smallest objects at each scale have the shallowest saddles, so a few of them are joined.
    floor = 0.9 if diameter in (5, 12) and pitch < 1 else 0.98
    assert object_f1(objects(picture(truth)).labels, truth) > floor


@pytest.mark.parametrize("diameter", [8, 19, 40])
def test_a_chain_of_discs_measures_about_as_much_as_one_disc(diameter):
    def measured(labels):
        return Detections(labels, np.bincount(labels.ravel())[1:], np.ones(labels.max())).diameters

    assert np.allclose(measured(discs(diameter)), diameter, atol=1.5)
    chain = np.sign(discs(diameter, 0.95, rows=1, columns=30))
    assert diameter * 0.8 < measured(chain)[0] < diameter * 1.4


def test_a_little_noise_does_not_change_the_scale(random):
    pixels = picture(discs(38))
    copies = (pixels + random.normal(0, 6, pixels.shape) for _ in range(4))
    detectors = (Detector(normalise(imgseg.Image(each))[0], False) for each in copies)
    assert {each.estimate().factor for each in detectors} == {2}


def test_an_embryos_granules_are_not_counted(data):
    frames = sorted((data / "lab" / "embryo").glob("*.png"))
    counts = [objects(imgseg.read_image(path)).n_segments for path in frames]
    assert counts == pytest.approx([4, 4, 4], abs=1)


def test_a_notice_marks_a_picture_that_the_model_does_not_understand(images, cells):
    photo = imgseg.read_image(images / "astronaut.png")
    for pixels, diameter, count in ((photo, "auto", 1), (photo, 20, 0), (cells, "auto", 0)):
        with collect_notices() as notices:
            objects(pixels, diameter=diameter)
        assert ["unsure" in text for text in notices] == [True] * count


def test_small_and_large_objects_in_one_field():
    small, large = discs(10, rows=16, columns=2), discs(160, rows=1, columns=2)
    truth = np.hstack([small, (large + small.max()) * (large > 0)])
    assert object_f1(objects(picture(truth)).labels, truth) == 1


def test_a_large_object_replaces_doubtful_ones_and_gives_way_to_sure_ones():
    labels = np.array([[1, 0, 2, 0, 3, 0, 4, 4, 4, 0]], np.int32)
    large = np.array([[1, 1, 1, 0, 2, 2, 2, 0, 0, 0]], np.int32)
    add_oversized(labels, np.array([True, False, False, True]), large)
    assert labels.tolist() == [[1, 0, 2, 0, 6, 6, 4, 4, 4, 0]]


def test_the_command_counts_as_python_does(cli, images, cells):
    row = cli(
        "segment -m objects --polarity bright --diameter 20.5 --drop-border -d out --json",
        images / "cells.png",
    ).row
    assert row["segments"] == objects(cells, "bright", 20.5, drop_border=True).n_segments < 50
    for size in ("0", "wide"):
        assert cli("segment -m objects -d out --diameter", size, images / "cells.png").refused(
            2, "diameter"
        )


def test_the_coins_are_24():
    assert objects(skimage.data.coins()).n_segments == 24


def test_the_sample(cells, images):
    assert object_f1(objects(cells).labels, imgseg.read_labels(images / "cells_mask.png")) > 0.95


def test_drawn_scenes_that_fitting_never_saw():
    scenes = [draw_objects(seed, []) for seed in range(50_000, 50_012)]
    assert np.mean([object_f1(objects(pixels).labels, truth) for pixels, truth in scenes]) > 0.7


def test_labels_count_from_the_top_without_gaps(cells):
    found = objects(cells)
    present, firsts = np.unique(found.labels, return_index=True)
    assert found.labels.dtype == np.int32
    assert np.array_equal(present, np.arange(found.n_segments + 1))
    assert (np.diff(firsts[1:]) > 0).all()


def test_type_range_sign_and_bands_do_not_matter(cells):
    wanted, zeros = objects(cells).labels, np.zeros_like(cells)
    for same in (
        255 - cells,
        cells * np.uint16(16) + np.uint16(30_000),
        cells.astype(np.int16) - 100,
        cells * 1e-20,
        (cells * 1e30).astype(np.float32),
        np.dstack([cells] * 3),
        np.dstack([zeros, zeros, cells]),
        np.dstack([zeros + 9, zeros, zeros, cells // 1, zeros, 255 - cells]),
    ):
        assert np.mean(objects(same).labels != wanted) < 1e-3


def test_objects_that_differ_from_the_background_in_hue_alone(random):
    truth = discs(20)
    pixels = np.array([[120, 120, 120], [170, 70, 120], [120, 170, 70]])[
        (truth % 2 + 1) * (truth > 0)
    ]
    assert object_f1(objects(pixels + random.normal(0, 3, pixels.shape)).labels, truth) == 1


def test_light_that_varies_more_than_the_objects_stand_out():
    truth = discs(16, rows=6, columns=8)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in truth.shape), indexing="ij")
    pixels = picture(truth) * np.exp(-0.5 * (y * y + x * x)) + 300 * (x + 1)
    assert object_f1(objects(pixels).labels, truth) == 1


def test_hot_pixels_are_no_objects_and_hide_none(random):
    truth = discs(16)
    pixels = picture(truth).astype(np.uint16)
    pixels[[2, 32, 64], [5, 30, 90]] = 65535
    assert object_f1(objects(pixels).labels, truth) == 1


@pytest.mark.parametrize("spoil", [with_speck, with_mottle, with_scale_bar])
def test_clutter_is_not_counted_and_hides_nothing(random, spoil):
    truth = np.pad(discs(18, rows=5, columns=7), ((0, 50), (0, 0)))
    dim = picture(truth) // 6
    assert object_f1(objects(spoil(random, dim, truth)).labels, truth) > 0.98


@pytest.mark.parametrize("gain", [10, 100])
def test_one_far_brighter_object_hides_no_other(gain):
    truth = discs(16, rows=6, columns=8)
    pixels = picture(truth) + 120 * gain * ndimage.gaussian_filter((truth == 20) * 1.0, 0.6)
    assert object_f1(objects(pixels).labels, truth) == 1


def test_a_few_nuclei_among_granules(random):
    truth = np.pad(discs(36, 3, rows=1, columns=3), 70)
    granules = ndimage.gaussian_filter(random.exponential(size=truth.shape) ** 2, 2.5)
    pixels = picture(truth, 2) + 16 * granules / granules.std()
    assert object_f1(objects(pixels).labels, truth) == 1


def test_sensitivity_adds_ever_fainter_objects(random):
    truth = discs(18, rows=4, columns=6)
    levels = np.append(0, np.geomspace(1000, 3, 24))
    pixels = ndimage.gaussian_filter(levels[truth], 0.6) + random.normal(0, 0.5, truth.shape)
    found = [objects(pixels, sensitivity=s).labels for s in (0, 0.25, 0.45, 0.5, 0.75, 1)]
    counts = [labels.max() for labels in found]
    assert 0 < counts[0] < counts[1] < counts[3] < counts[5] == 24
    for fewer, more in pairwise(found):
        assert object_f1(more * (fewer > 0), fewer) == 1
        assert np.isin(truth[fewer > 0], np.arange(fewer.max() + 1)).all()  # The brightest ones.


def test_max_area_drops_only_larger_objects():
    small, large = discs(14, rows=6, columns=2), discs(28, rows=3, columns=2)
    pixels = picture(np.hstack([small, large]))
    largest = np.bincount(objects(pixels).labels.ravel())[1:].max()
    counts = [objects(pixels, max_area=area).n_segments for area in (1, 300, largest, 10**30)]
    assert counts == [0, 12, 18, 18]
    assert objects(pixels, max_area=largest - 1).n_segments < 18
    with pytest.raises(OptionError, match="below"):
        imgseg.segment(pixels, "objects", min_area=50, max_area=40)


def test_compare_sweeps_the_sensitivity():
    pixels, options = picture(discs(16)), {"methods": "objects", "silhouette": False}
    assert len(imgseg.compare(pixels, **options)) == 6 + 5
    assert len(imgseg.compare(pixels, diameter=[9, 16], sensitivity=[0, 0.5, 1], **options)) == 6
    rows = imgseg.compare(pixels, sensitivity=[0.1, 0.6, 1], **options)
    assert [row["setting"] for row in rows if row["winner"]] == ["objects --sensitivity 0.6"]


def test_estimates_of_the_whole_apply_to_a_part():
    truth = discs(30, rows=4, columns=6)
    pixels = 255.0 - picture(truth) + np.linspace(0, 80, truth.shape[1])
    planes, normalisation = normalise(imgseg.Image(pixels))
    estimates = Detector(planes, only_bright=False).estimate()
    down, across = (np.linspace(-1, 1, side) for side in truth.shape)
    part = normalisation.apply(imgseg.Image(pixels[120:, 165:]), down[120:], across[165:])
    assert np.array_equal(part, planes[:, 120:, 165:])
    labels = Detector(part, only_bright=False).labels(estimates, 0.5)
    assert object_f1(labels, truth[120:, 165:]) == 1


@pytest.mark.parametrize("noise", [0, 4])
def test_one_small_object_in_a_wide_field(noise):
    truth = np.pad(discs(10, rows=1, columns=1), ((300, 200), (100, 500)))
    assert object_f1(objects(picture(truth, noise)).labels, truth) == 1


def test_an_empty_field_has_no_objects(random):
    y, x = np.mgrid[-1:1:200j, -1:1:260j]
    noise = random.normal(size=x.shape)
    fields = {
        "black": np.zeros(x.shape, np.uint8),
        "grey": np.full((*x.shape, 3), 0.3),
        "noise": noise,
        "colour noise": random.integers(0, 256, (*x.shape, 3), np.uint8),
        "few photons": random.poisson(0.3, x.shape),
        "ramp": x + y / 3,
        "steps": (100 + 20 * x).astype(np.uint8),
        "vignette": 200 * np.exp(-(x * x + y * y) / 2) + 2 * noise,
        "left out": np.full(x.shape, np.nan),
    }
    counts = {name: objects(field).n_segments for name, field in fields.items()}
    assert counts == dict.fromkeys(fields, 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 3, 2), (3, 5000, 3), (700, 1)])
@pytest.mark.parametrize("diameter", ["auto", 1, 1e9])
def test_odd_sizes(random, shape, diameter):
    found = objects(random.integers(0, 256, shape, np.uint8), "dark", diameter)
    assert found.labels.shape == shape[:2]
    assert found.labels.max() == found.n_segments


def test_polarity_picks_the_bright_or_the_dark(random):
    truth = discs(18, rows=4)
    bright, dark = truth * (truth % 3 > 0), truth * (truth % 3 == 0)
    pixels = 120 + 70.0 * (bright > 0) - 70 * (dark > 0) + random.normal(0, 3, truth.shape)
    for polarity, wanted in (("auto", truth), ("bright", bright), ("dark", dark)):
        assert object_f1(objects(pixels, polarity).labels, wanted) == 1


def test_diameter_picks_the_spots_or_what_they_lie_in():
    large = discs(120, rows=1, columns=2)
    spots = np.zeros_like(large)
    spots[96:144, 96:144] = discs(8, 2, 3, 3)
    pixels = picture(large) // 2 + picture(spots) // 2
    assert object_f1(objects(pixels, diameter=120).labels, large) == 1
    assert object_f1(objects(pixels, diameter=8).labels, spots) > 0.9


def test_drop_border_drops_what_the_edge_or_a_gap_cuts():
    truth = discs(20)[:, 20:]
    pixels = picture(truth).astype(float)
    assert objects(pixels).n_segments == 12
    assert object_f1(objects(pixels, drop_border=True).labels, truth * (truth % 4 != 1)) == 1
    pixels[:20] = np.nan
    found = objects(pixels, drop_border=True)
    assert found.n_segments == 6
    assert object_f1(found.labels, truth * (truth % 4 != 1) * (truth > 4)) == 1


def test_pixels_that_are_left_out_are_no_objects_and_part_none(random):
    truth = discs(22)
    gaps = random.random(truth.shape) < 0.05
    gaps[:, 60:62] = gaps[88:] = True
    pixels = picture(truth)
    labels = objects(np.where(gaps, np.nan, pixels)).labels
    assert not labels[gaps].any()
    assert object_f1(labels, truth * ~gaps) == 1
    clear = np.dstack([np.where(gaps, 255, pixels), 255 * ~gaps]).astype(np.uint8)
    for same in (PIL.Image.fromarray(clear), imgseg.Image(np.where(gaps, -9.0, pixels), nodata=-9)):
        assert np.array_equal(objects(same).labels, labels)


@pytest.mark.parametrize(
    "options",
    [
        {"polarity": "light"},
        {"diameter": 0},
        {"diameter": "big"},
        {"diameter": float("nan")},
        {"sensitivity": -0.1},
        {"sensitivity": 50},
        {"sensitivity": float("nan")},
        {"max_area": 0},
        {"max_area": 2.5},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        objects(np.eye(9), **options)
