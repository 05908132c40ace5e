"""What the figure and the page draw of a sweep."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import silhouette_samples

import imgseg
from imgseg.features.points import feature_points
from imgseg.metrics.silhouette import silhouettes_by_cluster


def test_each_cluster_has_the_silhouettes_that_scikit_learn_gives(photo):
    pixels = photo[::2, ::2]
    labels = imgseg.kmeans(pixels, 4).labels * 3
    wanted = silhouette_samples(pixels.reshape(-1, 3).astype(float), labels.ravel())
    clusters = silhouettes_by_cluster(feature_points(imgseg.Image(pixels)), labels)
    assert [cluster.label for cluster in clusters] == [3, 6, 9, 12]
    for label, share, widths in clusters:
        own = wanted[labels.ravel() == label]
        assert share == pytest.approx(len(own) / len(wanted))
        assert np.abs(widths[:, np.newaxis] - own).min(axis=1).max() < 1e-5
        assert np.median(widths) == pytest.approx(np.median(own), abs=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thresholds": ["9%", "2%", "30%"]}, ["threshold (%)", "PSNR (dB)"]),
        ({"methods": "kmeans", "k": [2, 3, "auto"]}, ["inertia", "silhouette of each pixel"]),
        ({"methods": "kmeans", "k": 3}, ["silhouette of each pixel"]),
        ({"methods": "merge", "k": [2, 4], "cut": [0.2, 0.4]}, ["merge -k", "k", "cut"]),
    ],
)
def test_the_figure_has_the_charts_of_its_methods(cli, photo, options, words):
    imgseg.compare(photo, plot="p.svg", **options)
    assert all(f"<!-- {word} -->" in Path("p.svg").read_text() for word in words)


@pytest.mark.parametrize("pixels", [np.zeros((1, 1), np.uint8), np.full((3, 5), np.nan)])
def test_a_picture_with_nothing_in_it_is_drawn_too(cli, pixels):
    options = {"methods": ["qtd", "kmeans"], "k": [1, 2], "max_segments": 3}
    rows = imgseg.compare(pixels, [0, 5], plot="p.svg", report="r.html", **options)
    assert all(
        row["setting"] in Path(name).read_text() for row in rows for name in ("p.svg", "r.html")
    )
