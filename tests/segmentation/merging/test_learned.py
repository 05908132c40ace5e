import numpy as np
import PIL.Image
import pytest
from scipy.cluster import hierarchy
from skimage.measure import label as connected

import imgseg
from imgseg import Image, InputError
from imgseg.runtime.notices import collect_notices
from imgseg.segmentation.merging.hot_pixels import pyramid_without_hot_pixels
from imgseg.segmentation.merging.learned import load_model, superpixels_of
from imgseg.segmentation.merging.outlines import split_into_components, transfer_merges
from imgseg.segmentation.merging.perceptron import edge_logits, empty_scored_pairs, merge_by_model
from imgseg.segmentation.merging.region_features import AREA, LENGTH, PERIMETER, input_names
from imgseg.segmentation.merging.region_graph import Merges, number_clusters
from scripts.data import bsds
from scripts.scenes import draw_scene
from tests.helpers import same_partition


@pytest.fixture
def superpixels(photo):
    return superpixels_of(Image(photo), load_model())


def test_sums_match_the_superpixels(superpixels):
    labels, graph, _ = superpixels
    assert connected(labels, connectivity=1).max() == len(graph.regions) == 600
    assert graph.regions[:, AREA] * labels.size == pytest.approx(np.bincount(labels.flat)[1:])
    length = np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))
    side = np.sqrt(labels.size)
    assert graph.boundaries[:, LENGTH].sum() * side == pytest.approx(length, rel=1e-4)
    assert graph.regions[:, PERIMETER].sum() * side == pytest.approx(2 * length, rel=1e-4)


def test_the_pair_merged_is_always_the_likeliest_by_a_plain_forward_pass(superpixels):
    model = load_model().perceptron
    trace = empty_scored_pairs(100_000, model)
    merges = merge_by_model(superpixels.graph, model, trace)
    inputs, pairs = trace.inputs[: trace.size[0]], trace.pairs[: trace.size[0]]
    hidden = np.maximum(inputs @ model.first + model.first_biases, 0)
    hidden = np.maximum(hidden @ model.second + model.second_biases, 0)
    logits = (hidden @ model.last + model.last_biases)[:, 0].astype(float)
    logits -= np.clip(1.5 * (np.log(1e-3) - inputs[:, 0]), 0, 2)  # Tiny regions are penalised.
    probabilities = 1 / (1 + np.exp(-logits))
    current = {}
    for step, (pair, height) in enumerate(zip(merges.pairs.tolist(), merges.heights, strict=True)):
        now = pairs[:, 2] == step
        current |= zip(map(frozenset, pairs[now, :2].tolist()), probabilities[now], strict=True)
        assert current[frozenset(pair)] == pytest.approx(height, abs=1e-4)
        assert height <= min(current.values()) + 1e-4
        current = {key: value for key, value in current.items() if key.isdisjoint(pair)}
    assert not current


def test_inputs_are_what_their_names_say(superpixels):
    perceptron, (labels, graph, _) = load_model().perceptron, superpixels
    trace = empty_scored_pairs(len(graph.edges), perceptron)
    merge_by_model(graph, perceptron, trace)
    inputs = dict(zip(input_names(), trace.inputs.T, strict=True))
    shares = np.bincount(labels.ravel())[1:][graph.edges] / labels.size
    assert inputs["smaller_log_area"] == pytest.approx(np.log(shares.min(axis=1)), abs=1e-4)
    assert inputs["larger_root_area"] == pytest.approx(np.sqrt(shares.max(axis=1)), abs=1e-4)
    lengths = graph.boundaries[:, LENGTH]
    assert np.exp(inputs["log_length"]) == pytest.approx(lengths, rel=1e-4)
    gaps = [inputs[f"smaller_appearance_{i}"] - inputs[f"larger_appearance_{i}"] for i in range(6)]
    assert inputs["appearance_gap"] == pytest.approx(np.linalg.norm(gaps, axis=0), abs=1e-4)


def test_true_boundaries_have_high_logits_and_islands_no_edge():
    pixels, truth = draw_scene(3002, noise=5)
    mask = np.ones(truth.shape, bool)
    mask[:3, :3], mask[0, 0] = False, True
    labels, graph, _ = superpixels_of(Image(pixels, mask=mask), load_model())
    count, logits = len(graph.regions), edge_logits(graph, load_model().perceptron)
    assert labels[0, 0] == count + 1 == graph.edges.max() + 2
    owners = [np.bincount(truth[labels == at + 1]).argmax() for at in range(count)]
    separate = np.not_equal(*np.take(owners, graph.edges).T)
    assert np.median(logits[separate]) > 0 > np.median(logits[~separate])


@pytest.mark.parametrize(("noise", "least"), [(0, 0.99), (10, 0.95)])
def test_drawings(noise, least):
    scenes = [draw_scene(seed, noise) for seed in range(3000, 3006)]
    assert np.mean([imgseg.agreement(imgseg.merge(a), truth).ari for a, truth in scenes]) >= least


def test_photos_score_as_documented(data):
    results = [(imgseg.merge(pixels).labels, truths) for pixels, truths in bsds("val")]
    # Rounding alone can reorder merges, and move the mean by about 0.005.
    assert np.mean([imgseg.agreement(*each).ari for each in results]) > 0.572
    assert np.mean([outline_length(labels) for labels, _ in results]) < 2900


def test_an_enlarged_picture_has_the_same_regions_with_sharp_boundaries():
    pixels, truth = draw_scene(3001, size=(1900, 1300), shapes=8)
    assert imgseg.agreement(imgseg.merge(pixels), truth).ari > 0.999
    small = np.asarray(PIL.Image.fromarray(pixels).resize((475, 325), PIL.Image.Resampling.NEAREST))
    assert imgseg.agreement(imgseg.merge(small), truth[2::4, 2::4]).ari > 0.99


def test_noise_is_one_region_and_tiny_stripes_are_three(random):
    assert imgseg.merge(random.integers(0, 256, (120, 160, 3), np.uint8)).n_segments == 1
    assert imgseg.merge(np.repeat([[0, 0, 0, 90, 90, 200, 200, 200]], 4, axis=0)).n_segments == 3


def test_the_cut_height_moves_the_count(photo):
    counts = [imgseg.merge(photo, cut=height).n_segments for height in (0.2, 0.6, 1)]
    assert counts[0] > counts[1] > counts[2] == 1


def test_many_bands_default_to_ward(photo):
    bands = np.dstack([photo, photo])
    with collect_notices() as notices:
        labels = imgseg.merge(bands).labels
    assert np.array_equal(labels, imgseg.merge(bands, linkage="ward").labels)
    assert "ward" in notices[0]
    with pytest.raises(InputError, match="ward"):
        imgseg.merge(bands, linkage="learned")


def test_a_photo_has_no_specks_but_a_clean_drawing_keeps_its_dots(astronaut):
    assert np.bincount(imgseg.merge(astronaut).labels.ravel())[1:].min() > 20
    pixels = np.full((300, 300), 255, np.uint8)
    pixels[50:54, 71:75] = pixels[200:204, 150:154] = 0
    assert imgseg.merge(pixels).n_segments == 3


def outline_length(labels):
    return np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))


def test_outlines_are_shorter_for_smoothing_and_stay_in_place(astronaut, monkeypatch):
    smooth = imgseg.merge(astronaut, cut=0.5)
    monkeypatch.setattr("imgseg.segmentation.merging.learned.smooth_outlines", lambda *_: None)
    rough = imgseg.merge(astronaut, cut=0.5)
    assert outline_length(smooth.labels) < 0.93 * outline_length(rough.labels)
    assert imgseg.agreement(smooth, rough.labels).ari > 0.93


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_smoothing_keeps_the_corners_and_hairlines_of_a_faint_drawing(dtype):
    pixels = np.full((320, 480), 100, dtype)
    pixels[:, :40] = 0
    pixels[50:200, 101:303] = pixels[120, 303:400] = 107
    pixels[240:300, 100:400] += 9 * np.tri(60, 300, dtype=dtype)
    truth = connected(pixels, background=-1, connectivity=1)
    assert same_partition(imgseg.merge(pixels, truth.max()).labels, truth)


def test_large_blocks_are_not_smoothed(photo):
    labels = imgseg.merge(photo[:72, :88], 6, min_block=8).labels
    assert np.array_equal(labels, labels[::8, ::8].repeat(8, axis=0).repeat(8, axis=1))


def test_a_fragment_joins_early_and_a_large_part_stays_apart():
    labels = np.full((50, 60), 2, np.int32)
    labels[:, :20] = labels[:, 40:50] = labels[5, 30] = 1
    labels[:, 50:] = 3
    components, owners = split_into_components(labels)
    merges = Merges(np.array([[0, 2], [0, 1]], np.int32), np.array([0.2, 0.9]))
    transferred = transfer_merges(merges, np.array([1500, 1000, 500]), components, owners - 1)
    assert transferred.heights.tolist() == [0.2, 0.2, 0.9, 0.9]
    numbers = np.empty(len(owners), np.int32)
    number_clusters(transferred.pairs[:2], numbers)
    assert same_partition(numbers[components - 1], np.tile(np.arange(60) // 20, (50, 1)))


def test_the_leaves_divide_the_quadtrees_and_number_regions_as_coarse_cuts_do(photo):
    tree = imgseg.dendrogram(photo)
    coarse, leaves = tree.cut(7).labels, tree.leaves.labels
    blocks = pyramid_without_hot_pixels(Image(photo), classic=False)[1].segment("5%").labels
    assert len(np.unique(leaves.astype(np.int64) << 32 | blocks)) == leaves.max() >= blocks.max()
    wanted = hierarchy.cut_tree(tree.linkage_matrix(700), 7)[tree.cut(700).labels - 1, 0]
    assert same_partition(coarse, wanted)
    assert (np.diff(np.unique(coarse, return_index=True)[1]) > 0).all()
