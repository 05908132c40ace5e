import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from imgseg import Image, InputError, OptionError, kmeans, shared_centers
from imgseg.segmentation.kmeans.lloyd import INITS, cluster_points, refine
from imgseg.segmentation.kmeans.nearest import PointSet, nearest_centres

shapes = st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3, 7]))


@pytest.mark.parametrize(("axes", "k"), [(1, 5), (3, 1), (3, 300), (7, 20)])
def test_nearest_centres_against_brute_force(axes, k, random):
    points = random.integers(0, 40, (40_000, axes)).astype(float)  # Whole numbers make ties.
    centres = random.integers(0, 40, (k, axes)).astype(float)
    wanted = cdist(points, centres, "sqeuclidean").argmin(axis=1)
    assert np.array_equal(nearest_centres(points, centres), wanted)


@given(arrays(np.uint8, shapes), st.integers(1, 12), st.sampled_from(INITS))
def test_a_true_local_minimum_with_exactly_k_segments(pixels, k, init):
    result = kmeans(pixels, k, init=init)
    points, labels = pixels.reshape(-1, pixels.shape[2]), result.labels.ravel() - 1
    assert result.n_segments == len(set(labels)) == min(k, len(np.unique(points, axis=0)))
    distances = cdist(points, result.centers)
    assert distances[np.arange(len(points)), labels] == pytest.approx(distances.min(axis=1))
    for label, centre in enumerate(result.centers):
        assert centre == pytest.approx(points[labels == label].mean(axis=0))


@pytest.mark.parametrize("init", INITS)
def test_as_good_as_scikit_learn(init, astronaut):
    pixels = astronaut[::3, ::3]
    points = pixels.reshape(-1, 3).astype(float)
    result = kmeans(pixels, 16, init=init, restarts=3)
    distances = cdist(points, result.centers, "sqeuclidean")
    assert np.array_equal(distances.argmin(axis=1) + 1, result.labels.ravel())
    assert distances.min(axis=1).sum() < 1.04 * KMeans(16, random_state=0).fit(points).inertia_


def test_weights_equal_repeated_points(random):
    points, weights = random.random((300, 3)), random.integers(1, 5, 300)
    weighted = cluster_points(points, weights, 6)
    repeated = cluster_points(points.repeat(weights, axis=0), np.ones(weights.sum()), 6)
    assert weighted.centres == pytest.approx(repeated.centres)


def test_empty_clusters_are_refilled(random):
    points = PointSet(random.random((100, 3)), np.ones(100))
    assert set(refine(points, np.full((4, 3), 50.0)).nearest) == {0, 1, 2, 3}


def test_the_seed_decides_a_random_start(photo):
    first, again, other = (kmeans(photo, 30, init="random", seed=seed).labels for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_auto_finds_the_number_of_blobs(random):
    centres = np.array([[30, 30, 30], [220, 40, 40], [40, 220, 40], [40, 40, 220], [220, 220, 220]])
    pixels = centres[random.integers(5, size=(30, 30))] + random.normal(0, 6, (30, 30, 3))
    assert kmeans(pixels, "auto").n_segments == 5


def test_mahalanobis_is_euclidean_after_whitening(photo):
    labels = kmeans(photo, 4, distance="mahalanobis").labels.ravel()
    points = photo.reshape(-1, 3).astype(float)
    means = [points[labels == label].mean(axis=0) for label in range(1, 5)]
    distances = cdist(points, means, "mahalanobis", VI=np.linalg.inv(np.cov(points.T)))
    assert np.mean(distances.argmin(axis=1) + 1 == labels) > 0.995


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 2.5},
        {"init": "x"},
        {"restarts": 0},
        {"distance": "cityblock"},
        {"space": "x"},
        {"spatial": -1},
    ],
)
def test_bad_options(options, photo):
    with pytest.raises(OptionError):
        kmeans(photo, **options)


def test_a_hot_pixel_gets_no_centre_but_a_small_object_does(random):
    pixels = random.integers(1000, 1100, (64, 64), np.uint16)
    pixels[32:] += 2000
    pixels[0, 0] = 65535
    assert np.bincount(kmeans(pixels, 2).labels.ravel()).tolist() == [0, 2047, 2049]
    pixels[:3, :4] = 65535
    assert np.count_nonzero(kmeans(pixels, 2).labels == 2) == 12


def test_scatter_and_far_points_against_numpy(random):
    values, weights = random.normal(1e6, 1, (3000, 3)), random.uniform(1, 9, 3000)
    points = PointSet(values, weights)
    squares = np.square(values - np.average(values, 0, weights)).sum(axis=1)
    assert points.scatter == pytest.approx(squares @ weights, rel=1e-8)
    for distance in (3, 30):
        far = points.order[points.further_than(distance)]
        assert np.array_equal(np.sort(far), np.flatnonzero(squares > distance**2))


def test_assignments_and_totals_over_several_kernel_calls(random):
    values, centres = random.random((90_000, 2)), random.random((16, 2))
    points, nearest = PointSet(values, np.ones(len(values))), np.empty(len(values), np.int32)
    totals = points.assign(centres, nearest)
    wanted = np.square(values[:, np.newaxis] - centres).sum(axis=2).argmin(axis=1)
    assert np.array_equal(points.in_given_order(nearest), wanted)
    assert np.allclose(totals.T, [np.bincount(wanted, each) for each in (*values.T, None)])


def test_condensing_keeps_the_weight_the_mean_and_a_rare_point(random):
    points = np.vstack([random.normal(100, 10, (20_000, 3)), [255, 0, 0]])
    weights = random.integers(1, 5, len(points))
    *coordinates, pooled = PointSet(points, weights).condensed(100)
    assert len(pooled) < len(points) / 4
    assert pooled.sum() == weights.sum()
    assert np.array(coordinates) @ pooled == pytest.approx(points.T @ weights)
    assert [255, 0, 0] in np.transpose(coordinates).tolist()


@pytest.mark.parametrize(
    "features",
    [
        {},
        {"space": "lab", "spatial": 0.5},
        {"texture": 1, "normalize": "zscore"},
        {"distance": "mahalanobis", "normalize": "minmax"},
    ],
)
def test_fitted_centres_label_their_own_image_as_the_fit_did(photo, features):
    pixels = photo * np.uint16(9)
    result = kmeans(pixels, 5, **features)
    assert np.array_equal(result.predict(pixels), result)
    assert np.array_equal(shared_centers([pixels], 5, **features).predict(pixels), result)
    assert not result.predict(Image(pixels, mask=np.zeros(photo.shape[:2], bool))).labels.any()
    if not {"spatial", "texture"} & set(features):  # A part keeps the scaling of the whole.
        assert np.array_equal(result.predict(pixels[:20, :30]), result.labels[:20, :30])


def test_another_image_gets_the_nearest_centres(photo, astronaut):
    result, other = kmeans(photo, 6), astronaut[300:360, 100:160]
    gaps = np.linalg.norm(other[:, :, np.newaxis] - result.centers, axis=3)
    assert np.array_equal(result.predict(other), gaps.argmin(axis=2) + 1)
    for unlike in (other[..., 0], other / 255):
        with pytest.raises(InputError, match="centres are for"):
            result.predict(unlike)


def test_sampled_images_give_nearly_the_same_centres(photo, monkeypatch):
    pictures = [photo, photo[::-1] // 2]
    whole = shared_centers(pictures, 3).values
    assert whole == pytest.approx(kmeans(np.vstack(pictures), 3).centers, abs=1.5)
    monkeypatch.setattr("imgseg.segmentation.kmeans.pixels._POOLED_POINTS", 3000)
    assert 0 < np.abs(shared_centers(pictures, 3).values - whole).max() < 6
