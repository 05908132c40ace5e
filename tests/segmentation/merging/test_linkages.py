import re
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from skimage.measure import label as connected

import imgseg
from imgseg import InputError, OptionError, dendrogram
from imgseg.runtime.notices import collect_notices
from imgseg.segmentation.merging import edge_queue
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES, LINKAGES
from imgseg.segmentation.merging.region_graph import adjacent_pairs
from tests.helpers import same_partition


def blocky(seed, side=8):
    """Random colours, some in 2×2 blocks, so that leaves differ in area and nothing ties."""
    random = np.random.default_rng(seed)
    fine = random.random((side, side, 3))
    coarse = (random.random((side // 2, side // 2, 3))).repeat(2, axis=0).repeat(2, axis=1)
    return np.where(coarse[..., :1] > 0.5, coarse[..., ::-1], fine)


def touching(labels):
    sides = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
    pairs = {tuple(sorted(pair)) for a, b in sides for pair in zip(a.flat, b.flat, strict=True)}
    return {(a - 1, b - 1) for a, b in pairs if a not in (0, b)}


def by_brute_force(leaves, linkage):
    """The partition after each merge, and its height, straight from the formulas."""
    means, areas = leaves.centers, np.bincount(leaves.labels.ravel())[1:]
    edges = touching(leaves.labels)
    clusters = [(leaf,) for leaf in range(len(areas))]
    halved = {frozenset([(a,), (b,)]): np.linalg.norm(means[a] - means[b]) for a, b in edges}

    def cost(first, second):
        pairs = [(a, b) for a in first for b in second if (min(a, b), max(a, b)) in edges]
        if not pairs:
            return np.inf
        gaps = [np.linalg.norm(means[a] - means[b]) for a, b in pairs]
        if linkage == "ward":
            (m, n), parts = (
                (areas[list(c)].sum() for c in (first, second)),
                map(list, (first, second)),
            )
            u, v = (np.average(means[part], axis=0, weights=areas[part]) for part in parts)
            return np.sqrt(2 * m * n / (m + n)) * np.linalg.norm(u - v)
        if linkage == "average":
            return np.average(gaps, weights=[areas[a] * areas[b] for a, b in pairs])
        return {
            "single": min(gaps),
            "complete": max(gaps),
            "weighted": halved[frozenset([first, second])],
        }[linkage]

    while len(clusters) > 1:
        height, first, second = min((cost(a, b), a, b) for a, b in combinations(clusters, 2))
        clusters = [cluster for cluster in clusters if cluster not in (first, second)]
        for other in clusters:
            keys = [frozenset([other, part]) for part in (first, second)]
            if known := [halved[key] for key in keys if key in halved]:
                halved[frozenset([other, first + second])] = np.mean(known)
        clusters.append(first + second)
        owner = {leaf: at for at, cluster in enumerate(clusters) for leaf in cluster}
        yield height, np.vectorize(owner.get)(leaves.labels - 1)


@pytest.mark.parametrize("linkage", CLASSIC_LINKAGES)
@pytest.mark.parametrize("seed", range(3))
def test_neighbours_against_brute_force(linkage, seed):
    tree = dendrogram(blocky(seed), linkage=linkage, threshold=0)
    heights, partitions = zip(*by_brute_force(tree.leaves, linkage), strict=True)
    assert tree.heights == pytest.approx(np.maximum.accumulate(heights))
    for k, wanted in enumerate(partitions[::-1], 1):
        assert same_partition(tree.cut(k).labels, wanted)


DISTANCES = ["cityblock", "chebyshev", "minkowski:3", "mahalanobis", "correlation"]


@pytest.mark.parametrize(
    ("linkage", "distance"),
    [(each, "euclidean") for each in CLASSIC_LINKAGES] + [("average", each) for each in DISTANCES],
)
def test_unconstrained_equals_scipy_on_repeated_points(linkage, distance):
    pixels = blocky(7, side=12)
    tree = dendrogram(pixels, linkage=linkage, threshold=0, adjacent=False, distance=distance)
    metric, _, order = distance.partition(":")
    distances = pdist(pixels.reshape(-1, 3), metric, **({"p": 3} if order else {}))
    wanted = hierarchy.linkage(distances, linkage)
    assert tree.heights == pytest.approx(wanted[-len(tree.heights) :, 2])
    for k in (2, 5, 20):
        assert same_partition(tree.cut(k).labels, hierarchy.fcluster(wanted, k, "maxclust"))


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 20))
def test_adjacent_pairs_against_brute_force(seed, height, width):
    labels = (
        np.random.default_rng(seed).integers(0, 4, (height, width), np.int32).cumsum(0, np.int32)
        // 3
    )
    edges = adjacent_pairs(labels, int(labels.max()))
    assert sorted(map(tuple, edges.tolist())) == sorted(touching(labels))


@pytest.fixture(params=LINKAGES)
def linkage(request):
    if request.param == "semantic":
        request.getfixturevalue("dinov2")
    return request.param


def test_cuts_are_exact_nested_and_connected(linkage, photo):
    tree = dendrogram(photo, linkage=linkage)
    matrix = tree.linkage_matrix()
    assert hierarchy.is_valid_linkage(matrix)
    assert hierarchy.is_monotonic(matrix)
    finer = tree.leaves.labels
    for k in (tree.leaves.n_segments, 2000, 300, 9, 2, 1):
        labels = tree.cut(k).labels
        assert labels.max() == connected(labels, connectivity=1).max() == k
        assert len(np.unique(finer.astype(np.int64) << 32 | labels)) == finer.max()
        finer = labels
    height = tree.heights[-20]
    wanted = hierarchy.fcluster(matrix, height, "distance")[tree.leaves.labels - 1]
    assert same_partition(tree.cut(height=height).labels, wanted)
    assert np.array_equal(tree.linkage_matrix(9)[:, 2], tree.heights[-8:])
    assert 1 < tree.cut().n_segments < tree.leaves.n_segments / 4


def test_islands_join_last(linkage, photo):
    pixels = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    pixels[:, 40:43, 3] = pixels[:2, :2, 3] = 0
    pixels[0, 0, 3] = 255
    tree = dendrogram(pixels, linkage=linkage)
    assert np.array_equal(tree.cut(3).labels, connected(pixels[..., 3], connectivity=1))
    assert tree.cut(1).n_segments == 1
    assert tree.cut().n_segments >= 3


def test_a_background_with_many_specks_is_merged_by_ward():
    pixels = np.zeros((400, 400), np.uint8)
    pixels[2::4, 2::4] = 200
    pixels[100:300, 100:300] = 255
    labels = imgseg.merge(pixels, 2, linkage="ward").labels
    assert same_partition(labels, pixels == 255)


@pytest.mark.parametrize("linkage", ["ward", "average", "single"])
def test_the_size_of_a_batch_changes_no_merge(linkage, photo, monkeypatch):
    pixels = photo // 16  # Few levels, so that many costs tie.
    matrices = []
    for least_batch in (10**6, 2):
        monkeypatch.setattr(edge_queue, "_MIN_BATCH", least_batch)
        monkeypatch.setattr(edge_queue, "_BATCHES", 500)
        matrices.append(dendrogram(pixels, linkage=linkage, threshold=0).linkage_matrix())
    assert np.array_equal(*matrices)


@pytest.mark.parametrize("linkage", ["learned", "ward"])
@pytest.mark.parametrize(("dtype", "hot"), [(np.uint16, 65535), (np.float32, 1e9), ("f4", -1e9)])
@pytest.mark.parametrize("place", [(40, 31), (0, 0)])
def test_a_hot_pixel_changes_no_region(linkage, dtype, hot, place, photo):
    pixels = photo.astype(dtype)
    y, x = place
    pixels[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = pixels[place]
    spoilt = pixels.copy()
    spoilt[place] = hot
    for k in ("auto", 6):
        wanted, found = (imgseg.merge(each, k, linkage=linkage) for each in (pixels, spoilt))
        assert found.n_segments == wanted.n_segments
        assert imgseg.agreement(found, wanted.labels).ari > 0.999
    assert np.array_equal(found.image.pixels, spoilt)


@pytest.mark.parametrize("linkage", ["learned", "ward"])
def test_a_dot_on_flat_ground_is_no_hot_pixel(linkage):
    pixels = np.zeros((60, 60), np.uint8)
    pixels[:, 30:], pixels[10, 10] = 200, 150
    assert same_partition(imgseg.merge(pixels, 3, linkage=linkage).labels, pixels)


@pytest.mark.parametrize("linkage", ["learned", "ward"])
def test_one_segment_for_a_texture_comes_with_advice(linkage, random):
    texture = random.integers(0, 256, (120, 160), np.uint8)
    with collect_notices() as notices:
        imgseg.merge(texture, 1, linkage=linkage)
        imgseg.merge(texture, cut=1e9, linkage=linkage)
        imgseg.merge(texture * 0, linkage=linkage)
        assert not notices
        assert imgseg.merge(texture, linkage=linkage).n_segments == 1
    [advice] = notices
    assert "`k=" in advice


@pytest.mark.parametrize("linkage", ["learned", "ward"])
def test_a_late_cut_does_not_read_the_callers_buffer(linkage, photo):
    buffer = photo.copy()
    tree, wanted = dendrogram(buffer, linkage=linkage), dendrogram(photo, linkage=linkage)
    buffer[:] = 0
    for k in (5, 2000):
        assert np.array_equal(tree.cut(k).centers, wanted.cut(k).centers)


def test_too_many_leaves_names_a_threshold_that_fits(astronaut):
    with pytest.raises(InputError, match="`threshold=") as caught:
        dendrogram(astronaut, linkage="ward", adjacent=False)
    threshold = re.search(r'`threshold="(.+)"`', str(caught.value))[1]
    assert 5_000 < imgseg.quadtree(astronaut, threshold).n_segments <= 10_000


def test_too_many_leaves_names_max_block_where_no_threshold_would_help():
    with pytest.raises(InputError, match=r"16,384 leaves .* raise `max_block`"):
        dendrogram(np.zeros((256, 256), np.uint8), linkage="ward", adjacent=False, max_block=2)


@pytest.mark.parametrize(
    "options",
    [
        {"linkage": "x"},
        {"linkage": "ward", "distance": "cityblock"},
        {"linkage": "single", "distance": "minkowski:0.5"},
        {"adjacent": False},
        {"space": "lab"},
        {"k": 3, "cut": 0.5},
        {"k": 0},
    ],
)
def test_bad_options(options, photo):
    with pytest.raises(OptionError):
        imgseg.merge(photo, **options)
