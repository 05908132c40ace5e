import numpy as np
import PIL.Image
import pytest
from scipy.signal import correlate
from skimage.measure import label as connected

import imgseg
from imgseg import Image, InputError
from imgseg.clustering.merging import cues
from imgseg.clustering.merging.learned import find_superpixels, load_model
from imgseg.clustering.merging.network import Layer, convolve
from imgseg.clustering.merging.pairs import empty_trace, merge_by_model
from imgseg.clustering.quadtree import Pyramid
from imgseg.runtime.notices import collect_notices
from scripts.data import bsds
from scripts.scenes import draw_scene


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (70, 90)])
def test_convolution_against_scipy(shape, random):
    planes = random.normal(size=(4, *shape)).astype(np.float32)
    layer = Layer(random.normal(size=(8, 4, 3, 3)).astype("f4"), random.normal(size=8).astype("f4"))
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
    wanted = [correlate(padded, taps, "valid")[0] + bias for taps, bias in zip(*layer, strict=True)]
    assert convolve(planes, layer) == pytest.approx(np.maximum(wanted, 0), abs=1e-4)


@pytest.fixture
def superpixels(photo):
    pyramid = Pyramid(Image(photo))
    return find_superpixels(pyramid, pyramid.segment("5%"), load_model().network)


def test_sums_match_the_superpixels(superpixels):
    _, names, labels, graph = superpixels
    assert connected(labels, connectivity=1).max() == len(names)
    assert graph.regions[:, cues.AREA] * labels.size == pytest.approx(np.bincount(labels.flat)[1:])
    contacts = np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))
    side = np.sqrt(labels.size)
    assert graph.boundaries[:, cues.LENGTH].sum() * side == pytest.approx(contacts, rel=1e-4)
    assert graph.regions[:, cues.PERIMETER].sum() * side == pytest.approx(2 * contacts, rel=1e-4)


def test_the_pair_merged_is_always_the_likeliest_by_a_plain_forward_pass(superpixels):
    model, trace = load_model().perceptron, empty_trace(100_000)
    merges = merge_by_model(superpixels.graph, model, trace)
    inputs, pairs = trace.inputs[: trace.size[0]], trace.pairs[: trace.size[0]]
    hidden = np.maximum(inputs @ model.first + model.first_biases, 0)
    hidden = np.maximum(hidden @ model.second + model.second_biases, 0)
    odds = (hidden @ model.last + model.last_biases)[:, 0].astype(float)
    odds -= np.clip(1.5 * (np.log(1e-3) - inputs[:, 0]), 0, 2)  # Specks need better odds.
    chances = 1 / (1 + np.exp(-odds))
    current = {}
    for step, (pair, height) in enumerate(zip(merges.pairs.tolist(), merges.heights, strict=True)):
        now = pairs[:, 2] == step
        current |= zip(map(frozenset, pairs[now, :2].tolist()), chances[now], strict=True)
        assert current[frozenset(pair)] == pytest.approx(height, abs=1e-4)
        assert height <= min(current.values()) + 1e-4
        current = {key: chance for key, chance in current.items() if key.isdisjoint(pair)}
    assert not current


@pytest.mark.parametrize(("noise", "least"), [(0, 0.99), (10, 0.95)])
def test_drawings(noise, least):
    scenes = [draw_scene(seed, noise) for seed in range(3000, 3006)]
    assert np.mean([imgseg.agreement(imgseg.merge(a), truth).ari for a, truth in scenes]) >= least


def test_photos_score_as_documented(data):
    photos = bsds("val")[::4]
    assert np.mean([imgseg.agreement(imgseg.merge(a), truths).ari for a, truths in photos]) > 0.5


def test_an_enlarged_picture_has_the_same_regions_with_sharp_boundaries():
    pixels, truth = draw_scene(3001, size=(1900, 1300), shapes=8)
    assert imgseg.agreement(imgseg.merge(pixels), truth).ari > 0.999
    small = np.asarray(PIL.Image.fromarray(pixels).resize((475, 325), PIL.Image.Resampling.NEAREST))
    assert imgseg.agreement(imgseg.merge(small), truth[2::4, 2::4]).ari > 0.99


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
