import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import pdist, squareform
from skimage.metrics import variation_of_information
from sklearn.metrics import adjusted_rand_score, rand_score, silhouette_score

import imgseg
from imgseg import InputError, agreement, silhouette
from imgseg.metrics.agreement import ContingencyTable, score_table
from imgseg.runtime.threads import thread_limit
from tests.helpers import halves

labellings = arrays(np.int64, (5, 6), elements=st.sampled_from([0, 1, 2, 7, -3, 2**40]))


def test_worked_examples():
    scores = agreement([1, 1, 1, 2, 2], [1, 1, 2, 2, 2])
    assert (scores.rand_index, scores.ari) == pytest.approx((0.6, 1 / 6))
    sides = halves(0, 1, side=512)
    assert agreement(sides, sides.T).ari == pytest.approx(-1 / 262142, rel=1e-12)
    assert silhouette(np.array([[0, 1, 10]]), [[1, 1, 2]]) == pytest.approx((0.5963, 0), abs=5e-5)


def test_no_overflow_at_400_megapixels():
    quarters = ContingencyTable(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.full(4, 10**8))
    assert score_table(quarters).ari == pytest.approx(-1 / (4e8 - 2), rel=1e-12)


@given(labellings, labellings)
def test_agreement_against_others(labels, truth):
    ours, theirs = (np.unique(each, return_inverse=True)[1].ravel() for each in (labels, truth))
    covering = sum(
        np.mean(theirs == region)
        * max(
            np.sum((ours == s) & (theirs == region)) / np.sum((ours == s) | (theirs == region))
            for s in set(ours)
        )
        for region in set(theirs)
    )
    bits = variation_of_information(ours, theirs).sum()
    wanted = (adjusted_rand_score(theirs, ours), rand_score(theirs, ours), bits, covering)
    assert agreement(labels, truth) == pytest.approx(wanted, abs=1e-9)


def test_many_labels_on_both_sides(random):
    labels, truth = random.integers(0, 3000, (2, 100, 100))
    assert agreement(labels, truth).ari == pytest.approx(
        adjusted_rand_score(truth.flat, labels.flat)
    )


def test_several_truths_and_ignored_pixels(random):
    labels, first, second = random.integers(0, 4, (3, 9, 9))
    each = [agreement(labels[truth != 3], truth[truth != 3]) for truth in (first, second)]
    assert agreement(labels, [first, second], ignore=3) == pytest.approx(np.mean(each, axis=0))
    with pytest.raises(InputError, match="no pixel"):
        agreement(labels, labels * 0, ignore=0)


def test_zero_is_a_label_unless_the_image_leaves_it_out():
    result, truth = imgseg.kmeans(np.array([[np.nan, 1, 1, 5, 5]]), 2), [[1, 1, 1, 2, 2]]
    assert agreement(result, truth).ari == 1
    assert agreement(result.labels, truth).ari < 1


def test_sizes_must_match():
    with pytest.raises(InputError, match=r"2×3 .* 3×2.*transposed"):
        agreement(np.ones((2, 3)), np.ones((3, 2)))


@given(arrays(np.uint8, st.sampled_from([(5, 6, 1), (5, 6, 3), (5, 6, 5)])), labellings)
def test_silhouette_against_scikit_learn(pixels, labels):
    result = silhouette(pixels, labels)
    if len(np.unique(labels)) == 1:
        assert result == (None, None)
    else:
        wanted = silhouette_score(
            squareform(pdist(pixels.reshape(30, -1))), labels.ravel(), metric="precomputed"
        )
        assert result == pytest.approx((wanted, 0), abs=1e-6)


@pytest.mark.parametrize(
    "distance",
    [
        "euclidean",
        "cityblock",
        "chebyshev",
        "minkowski:3",
        "minkowski:40",
        "mahalanobis",
        "correlation",
    ],
)
def test_each_distance_against_scipy(distance, photo, random):
    pixels = photo[::2, ::2] + random.random((39, 48, 3))
    metric, _, order = distance.partition(":")
    table = squareform(pdist(pixels.reshape(-1, 3), metric, **({"p": int(order)} if order else {})))
    for result in (imgseg.kmeans(pixels, 4), imgseg.quadtree(pixels, 60)):
        wanted = silhouette_score(table, result.labels.ravel(), metric="precomputed")
        assert silhouette(pixels, result, distance=distance).value == pytest.approx(
            wanted, abs=1e-5
        )


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e12)])
def test_units_do_not_matter(scale, offset, photo):
    labels = imgseg.kmeans(photo, 4)
    assert silhouette(photo * float(scale) + offset, labels) == pytest.approx(
        silhouette(photo, labels)
    )


def test_one_cluster_per_pixel_is_undefined():
    assert silhouette(np.array([[1, 2, 3]]), [[1, 2, 3]]) == (None, None)


def test_a_sample_is_seeded_and_within_its_margin(astronaut):
    pixels = astronaut[::3, ::3]
    labels = imgseg.kmeans(pixels, 6)
    exact, sampled = silhouette(pixels, labels, exact=True), silhouette(pixels, labels, exact=False)
    assert exact.margin == 0 < sampled.margin < 0.02
    assert abs(sampled.value - exact.value) < 1.5 * sampled.margin
    with thread_limit(1):
        assert silhouette(pixels, labels, exact=False) == sampled
        assert silhouette(pixels, labels, exact=True) == exact


@pytest.mark.parametrize("exact", [None, False])
def test_a_tiny_cluster_keeps_the_score_defined(exact):
    pixels = np.zeros((350, 350, 3), np.uint8)
    pixels[5, :12, 0] = 255
    assert silhouette(pixels, pixels[..., 0], exact).value == 1


def test_over_a_hundred_thousand_segments(astronaut):
    result = imgseg.quadtree(astronaut, 8)
    value, margin = silhouette(astronaut, result)
    assert result.n_segments > 100_000
    assert -1 < value < 0 < margin < 0.05


def test_an_array_can_say_which_pixels_a_segmentation_leaves_out(photo, random):
    result = imgseg.segment(photo, "kmeans", mask=photo[..., 0] > 90)
    truth = random.integers(0, 4, result.labels.shape) + photo[..., 0] // 64
    wanted = agreement(result, truth)
    assert agreement(result.labels, truth, where=result.labels != 0) == wanted
    assert agreement(result.labels, truth) != wanted
    assert agreement(result, truth, ignore=[0, 5]) == agreement(result, truth, where=truth % 5 > 0)
