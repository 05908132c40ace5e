"""k-means on the points of pictures: choosing k, and putting the centres in order."""

from functools import partial

import numpy as np

from imgseg.features.points import Points
from imgseg.metrics.silhouette import silhouette_of_clusters
from imgseg.runtime.notices import notice
from imgseg.segmentation.kmeans.lloyd import Clusters, check_kmeans_options, cluster_points

AUTO_KS = range(2, 11)


def fit_centres(points: Points, k: int | str, init: str, restarts: int, seed: int) -> Clusters:
    """The clusters, darkest first. `k="auto"` takes the count with the best silhouette."""
    points.distance.require_mean_centre("k-means")
    check_kmeans_options(k, init, restarts, seed)
    run = partial(
        cluster_points,
        points.values,
        points.weights,
        init=init,
        restarts=restarts,
        seed=seed,
        ignore_hot_pixels=True,
    )

    def quality(clusters: Clusters) -> float:
        value = silhouette_of_clusters(points, clusters.nearest).value
        return -np.inf if value is None else value

    centres, nearest = max(map(run, AUTO_KS), key=quality) if k == "auto" else run(int(k))
    if k != "auto" and len(centres) < int(k):
        notice(f"only {len(centres)} of {k} segments: the image has no more distinct colours")
    order = np.argsort(centres.sum(axis=1), kind="stable")
    return Clusters(centres[order], np.argsort(order).astype(np.int32)[nearest])
