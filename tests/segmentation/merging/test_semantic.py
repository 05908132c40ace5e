"""The semantic linkage. Tests with the `dinov2` fixture need a downloaded copy of the model."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import zoom

import imgseg
from imgseg import Image
from imgseg.nn import dinov2 as transformer
from imgseg.runtime.threads import thread_limit
from imgseg.segmentation.merging import embeddings
from imgseg.segmentation.merging.embeddings import pooling_weights
from imgseg.segmentation.merging.learned import load_model, superpixels_of
from imgseg.segmentation.merging.perceptron import empty_scored_pairs, merge_by_model
from imgseg.segmentation.merging.region_features import input_names
from scripts.data import bsds
from scripts.scenes import draw_scene


@pytest.fixture(scope="module")
def small(photo):
    return photo[:52, 20:84]


@pytest.mark.parametrize("shape", [(1, 1), (321, 481), (481, 321), (1, 50_000), (2000, 3)])
def test_the_model_never_sees_many_more_than_its_patches(shape, monkeypatch):
    monkeypatch.setattr(embeddings, "run_transformer", lambda weights, rgb, depths: rgb)
    rgb = embeddings.patch_tokens({}, np.zeros((3, *shape), np.float32))
    assert 1 <= rgb[::14, ::14, 0].size <= 1.1 * 784
    assert np.allclose(rgb, 0.5, rtol=1e-6, atol=0)


def test_pooling_weights_give_the_means_of_an_enlarged_grid(random):
    pixels, _ = draw_scene(3001, size=(240, 180), shapes=6)
    labels, graph, _ = superpixels_of(Image(pixels), load_model())
    grid = random.random((15, 20))
    enlarged = zoom(grid, 12, order=1, grid_mode=True, mode="nearest")
    areas = np.bincount(labels.ravel())[1:]
    wanted = np.bincount(labels.ravel(), enlarged.ravel())[1:] / areas
    found = pooling_weights(labels, graph, grid.shape) @ grid.ravel()
    assert found[areas > 200] == pytest.approx(wanted[areas > 200], abs=0.02)


@pytest.mark.usefixtures("dinov2")
def test_semantic_inputs_follow_the_merged_means(small):
    model = load_model("semantic")
    graph, perceptron = superpixels_of(Image(small), model).graph, model.perceptron
    trace = empty_scored_pairs(100_000, perceptron)
    merges = merge_by_model(graph, perceptron, trace)
    last = trace.size[0] - 1
    a, b, before = trace.pairs[last]
    sums = graph.features[:, graph.space_ends[1] : graph.space_ends[2]].astype(float)
    for keeper, absorbed in merges.pairs[:before]:
        sums[keeper] += sums[absorbed]
    cosine = sums[a] @ sums[b] / np.linalg.norm(sums[a]) / np.linalg.norm(sums[b])
    inputs = dict(zip(input_names(4), trace.inputs[last], strict=True))
    assert inputs["space_2_cosine"] == pytest.approx(cosine, abs=1e-3)


@pytest.mark.usefixtures("dinov2")
def test_threads_and_sample_types_change_nothing(small, monkeypatch):
    monkeypatch.setattr(transformer, "_TOKENS_AT_ONCE", 100)
    with thread_limit(1):
        wanted = imgseg.merge(small, 6, linkage="semantic").labels
    with ThreadPoolExecutor(2) as pool:
        same = (small, small * np.uint16(257))
        results = list(pool.map(lambda each: imgseg.merge(each, 6, linkage="semantic"), same))
    assert all(np.array_equal(result.labels, wanted) for result in results)


@pytest.mark.usefixtures("dinov2")
def test_a_flat_drawing_is_exact():
    pixels, truth = draw_scene(3001)
    assert imgseg.agreement(imgseg.merge(pixels, linkage="semantic"), truth).ari > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 3), (300, 1, 3)])
@pytest.mark.usefixtures("dinov2")
def test_odd_sizes(shape, random):
    result = imgseg.merge(random.integers(0, 256, shape, np.uint8), linkage="semantic")
    assert np.array_equal(np.unique(result.labels), np.arange(1, result.n_segments + 1))


@pytest.mark.usefixtures("dinov2")
def test_photos_score_better_than_by_default(data):
    photos = bsds("val")[::10]
    semantic, learned = (
        np.mean([imgseg.agreement(imgseg.merge(a, linkage=each), t).ari for a, t in photos])
        for each in ("semantic", "learned")
    )
    assert semantic > learned + 0.03


@pytest.mark.usefixtures("dinov2")
def test_the_commands(cli, small):
    Path("in").mkdir()
    for name in ("a", "b"):
        imgseg.write_image(f"in/{name}.png", small)
    rows = cli("segment in --linkage semantic -k 4 -d out --json").rows
    assert [(row["linkage"], row["segments"]) for row in rows[:2]] == [("semantic", 4)] * 2
    rows = cli("compare in/a.png -m merge --linkage semantic -k 2,5 --json").rows
    assert [row["segments"] for row in rows[:2]] == [2, 5]


def test_the_default_needs_none_of_the_extra(photo, monkeypatch):
    for module in ("huggingface_hub", "safetensors", "threadpoolctl"):
        monkeypatch.setitem(sys.modules, module, None)
    assert imgseg.merge(photo).n_segments > 1
