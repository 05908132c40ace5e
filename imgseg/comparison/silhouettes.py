"""What the silhouette plot of a k-means result shows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgseg.features.display import display_pixels
from imgseg.io.colour import cast_samples
from imgseg.labels.pictures import as_hex, viewing_limits
from imgseg.metrics.silhouette import silhouettes_by_cluster
from imgseg.segmentation.pipeline import Result

_MOST_CLUSTERS = 64
_STEPS = 48  # Of each cluster's band.


class Band(NamedTuple):
    label: int
    share: float
    colour: str  # The cluster's own.
    widths: list[float]  # Evenly spaced quantiles, highest first.


class SilhouettePlot(NamedTuple):
    clusters: list[Band]
    mean: float


def silhouette_plot(result: Result) -> SilhouettePlot | None:
    row = result.row
    if "inertia" not in row or row.get("silhouette") is None or row["segments"] > _MOST_CLUSTERS:
        return None
    (image, points), found = result.plan.reused, result.plan.segmentation()
    centres = cast_samples(found.centers, image.samples.dtype)[np.newaxis]
    swatches = replace(image, pixels=centres, mask=None, nodata=None)
    colours = as_hex(display_pixels(swatches, viewing_limits(image))[0])
    places = 1 - (np.arange(_STEPS) + 0.5) / _STEPS
    bands = [
        Band(label, share, colours[label - 1], np.quantile(widths, places).round(3).tolist())
        for label, share, widths in silhouettes_by_cluster(points, found.labels)
    ]
    return SilhouettePlot(bands, row["silhouette"])
