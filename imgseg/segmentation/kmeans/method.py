"""The row for k-means in the table of methods."""

from typing import Any

from imgseg.features.options import named_features
from imgseg.runtime.options import Option, Values, count, late
from imgseg.segmentation.method import Method, Reuse

INITS = ("split", "kmeans++", "random")
COUNT = Option("k", count, 8, "Number of segments.", "N|auto", sweepable=True)
POINTS = Reuse(late("imgseg.segmentation.kmeans.pixels:pixel_points"))  # The silhouette's too.


def _check(values: Values) -> None:
    from imgseg.features.points import check_features
    from imgseg.segmentation.kmeans.lloyd import check_kmeans_options

    check_features(named_features(values)).require_mean_centre("k-means")
    check_kmeans_options(values["k"], values["init"], values["restarts"], values["seed"])


def _inertia(source: Any, result: Any) -> Values:
    """The sum over the pixels of the squared distance to their centre, in feature space."""
    import numpy as np

    from imgseg.segmentation.kmeans.nearest import nearest_centres

    (_, points), centres = source, result.model.values
    if not len(centres):
        return {"inertia": 0.0}
    gaps = centres[nearest_centres(points.values, centres)]
    gaps -= points.values
    return {"inertia": float(np.einsum("n,nd,nd->", points.weights, gaps, gaps))}


KMEANS = Method(
    "kmeans",
    "colours",
    late("imgseg.segmentation.kmeans.pixels:segment_points"),
    options=(
        COUNT,
        Option("init", str, "split", "split, kmeans++ or random.", "NAME", INITS),
        Option("restarts", int, 1, "Keep the best of N runs."),
        Option("seed", int, 0, "Seed of the random starts."),
    ),
    sweep={"k": (2, 3, 4, 6, 8, 12, 16)},
    reuse=POINTS,
    check=_check,
    takes_features=lambda values: True,
    assess=_inertia,
)
