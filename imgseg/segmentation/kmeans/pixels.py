"""k-means over an image's pixels.

Choose it to reduce an image to a few colours, or to classify bands wherever they lie. Its cost
follows the number of distinct colours, not of pixels.
"""

from typing import Unpack

from imgseg.core.image import Image, ImageLike
from imgseg.features.points import Features, Points, feature_points
from imgseg.io.read import as_image
from imgseg.segmentation.kmeans.centers import Centers, label_pixels
from imgseg.segmentation.kmeans.fitting import fit_centres
from imgseg.segmentation.kmeans.method import COUNT
from imgseg.segmentation.result import Segmentation


def kmeans(
    image: ImageLike,
    k: int | str = COUNT.default,
    *,
    init: str = "split",
    restarts: int = 1,
    seed: int = 0,
    **features: Unpack[Features],
) -> Segmentation:
    """Cluster the pixels around `k` centres, each pixel at its nearest. Label 1 is the darkest.

    Parameters
    ----------
    image : array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    k : int or "auto"
        More gives a closer picture. "auto" takes the best silhouette from 2 to 10.
    init : {"split", "kmeans++", "random"}
        How the centres start. "split" has no randomness.
    restarts : int
        Keep the best of this many runs. More lowers the error a little.
    seed : int
        Of the random starts.
    **features
        `space` is "rgb", "lab" or "oklab". `spatial` and `texture` weigh position and local
        contrast: more gives compacter or more textural clusters. `normalize` is "none", "minmax"
        or "zscore". `distance` is "euclidean" or "mahalanobis".

    Returns
    -------
    Segmentation
        Its `predict(other)` labels another image with the same classes.

    Examples
    --------
    >>> result = kmeans(np.array([[9, 0, 1, 10]]), k=2)
    >>> result.centers
    array([[0.5],
           [9.5]])
    >>> result.predict(np.array([[8, 8, 2]])).labels
    array([[2, 2, 1]], dtype=int32)
    """
    return segment_points(pixel_points(as_image(image), **features), k, init, restarts, seed)


def pixel_points(image: Image, **features: Unpack[Features]) -> tuple[Image, Points]:
    """What every k shares."""
    return image, feature_points(image, **features)


def segment_points(
    source: tuple[Image, Points], k: int | str, init: str, restarts: int, seed: int
) -> Segmentation:
    image, points = source
    centres, nearest = fit_centres(points, k, init, restarts, seed)
    colours = centres if points.feature_map.keeps_samples else None
    result = Segmentation(image, label_pixels(points, nearest + 1), len(centres), colours)
    result.model = Centers(centres, points.feature_map)
    return result
