"""k-means over an image's pixels.

Choose it to reduce an image to a few colours, or to classify bands wherever they lie. Its cost
follows the number of distinct colours, not of pixels.
"""

from functools import partial
from typing import Unpack

import numpy as np

from imgseg.clustering.kmeans.lloyd import Clusters, check_kmeans_options, cluster_points
from imgseg.clustering.segmentation import Segmentation
from imgseg.features.points import Features, Points, feature_points
from imgseg.features.segments import look_up
from imgseg.io.image import Image, ImageLike
from imgseg.io.read import as_image
from imgseg.runtime.defaults import K
from imgseg.runtime.notices import notice
from imgseg.scoring.silhouette import silhouette_of_clusters

AUTO_KS = range(2, 11)


def kmeans(
    image: ImageLike,
    k: int | str = K,
    *,
    init: str = "split",
    restarts: int = 1,
    seed: int = 0,
    **features: Unpack[Features],
) -> Segmentation:
    """Cluster the pixels around `k` centres, each pixel at its nearest. Label 1 is the darkest.

    `k="auto"` takes the best silhouette from 2 to 10. `init` is "split" (deterministic),
    "kmeans++" or "random"; more `restarts` lower the error a little. `features` are `space`,
    `spatial`, `texture`, `normalize` and `distance`.

    >>> kmeans(np.array([[9, 0, 1, 10]]), k=2).centers
    array([[0.5],
           [9.5]])
    """
    picture = as_image(image)
    points = feature_points(picture, **features)
    return segment_points(picture, points, k, init=init, restarts=restarts, seed=seed)


def segment_points(
    image: Image, points: Points, k: int | str, *, init: str, restarts: int, seed: int
) -> Segmentation:
    points.distance.require_mean_centre("k-means")
    check_kmeans_options(1 if k == "auto" else k, init, restarts, seed)
    run = partial(
        cluster_points,
        points.values,
        points.weights,
        init=init,
        restarts=restarts,
        seed=seed,
        spurn_hot=True,
    )

    def quality(clusters: Clusters) -> float:
        value = silhouette_of_clusters(points, clusters.nearest).value
        return -np.inf if value is None else value

    centres, nearest = max(map(run, AUTO_KS), key=quality) if k == "auto" else run(int(k))
    if k != "auto" and len(centres) < int(k):
        notice(f"only {len(centres)} of {k} segments: the image has no more distinct colours")
    order = np.argsort(centres.sum(axis=1), kind="stable")
    label_of_centre = np.argsort(order).astype(np.int32) + 1
    # Left-out pixels have index −1, which picks the appended 0.
    labels = look_up(np.append(label_of_centre[nearest], np.int32(0)), points.rows)
    return Segmentation(image, labels, len(centres), centres[order] if points.are_samples else None)
