"""The row for k-means in the table of methods."""

from imgseg.clustering.method import Method, Reuse
from imgseg.features.options import named_features
from imgseg.runtime.options import Option, Values, count, late

INITS = ("split", "kmeans++", "random")
COUNT = Option("k", count, 8, "Number of segments.", "N|auto", sweepable=True)
POINTS = Reuse(late("imgseg.clustering.kmeans.pixels:pixel_points"))  # The silhouette's too.


def _check(values: Values) -> None:
    from imgseg.clustering.kmeans.lloyd import check_kmeans_options
    from imgseg.features.points import check_features

    check_features(named_features(values)).require_mean_centre("k-means")
    check_kmeans_options(values["k"], values["init"], values["restarts"], values["seed"])


KMEANS = Method(
    "kmeans",
    "colours",
    late("imgseg.clustering.kmeans.pixels:segment_points"),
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
)
