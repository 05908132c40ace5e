"""Segmenting every frame of a stack, and giving several images or frames the same classes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from imgseg.core.image import Image
from imgseg.core.stack import Stack
from imgseg.features.points import FeatureMap
from imgseg.io.decoding import MAX_PIXELS
from imgseg.io.files import is_source
from imgseg.io.frames import FrameRange, read_axes, read_frames
from imgseg.runtime.options import values_of
from imgseg.runtime.threads import parallel_imap
from imgseg.segmentation.kmeans.pixels import Centers, PointSample, fit_samples, sample_points
from imgseg.segmentation.methods import plan_segmentation
from imgseg.segmentation.pipeline import Method, Setting, named_features
from imgseg.segmentation.result import Segmentation


def segment_frames(
    stack: Any,
    method: str = "merge",
    *,
    frame: str = "all",
    max_pixels: int = MAX_PIXELS,
    **options: Any,
) -> Iterator[Segmentation]:
    """Segment each frame of a stack in two dimensions, as `imgseg segment --frame all` does.

    The frames of a file are read one at a time, and segmented in parallel. k-means is fitted to all
    the chosen frames together, so that a class is the same in each of them.

    Parameters
    ----------
    stack : path, Stack or N×H×W array
        A Z stack, a time series or an animation.
    method, **options
        As for `segment`.
    frame : str
        "all", or a range such as "3-7", which counts from 0 and includes both ends.
    max_pixels : int
        A file whose header claims more pixels than this in a frame is refused.

    Yields
    ------
    Segmentation
        One for each frame, in order. `write_labels` saves a list of them as one stack.

    Examples
    --------
    >>> frames = np.array([[[0, 1, 9]], [[8, 9, 9]]])
    >>> [each.labels.tolist() for each in segment_frames(frames, "kmeans", k=2)]
    [[[1, 1, 2]], [[2, 2, 2]]]
    """
    setting, pipeline_of = plan_segmentation(method, **options)
    if not (is_source(stack) or isinstance(stack, Stack)):
        stack = Stack(stack)
    axes = stack.axes if isinstance(stack, Stack) else read_axes(stack, max_pixels)
    numbers = FrameRange.parse(frame).numbers(axes)

    def frames() -> Iterator[Image]:
        if isinstance(stack, Stack):
            return (stack.frames[number] for number in numbers)
        return read_frames(stack, numbers, max_pixels)

    if setting.method.shares_centers:
        images = (pipeline_of(each).image for each in frames())
        setting = fitted_to_all(setting, images, len(numbers))
    return parallel_imap(lambda image: pipeline_of(image).segment(setting), frames())


def fitted_to_all(setting: Setting, images: Iterable[Image], count: int) -> Setting:
    """Fit one set of k-means centres to `count` frames, which are read one at a time.

    Returns a copy of `setting` that labels any image by those centres instead of fitting its own.
    """
    images = iter(images)
    first = next(images)
    feature_map = FeatureMap.of(first, named_features(setting.given))

    def sample(image: Image) -> PointSample:
        return sample_points(feature_map.points(image), count, are_frames=True)

    return fitted_to_samples(setting, feature_map, [sample(first), *parallel_imap(sample, images)])


def fitted_to_samples(
    setting: Setting, feature_map: FeatureMap, samples: Iterable[PointSample]
) -> Setting:
    """Fit k-means to samples of several images, and return a setting that labels by its centres."""
    method = setting.method
    centers = fit_samples(feature_map, samples, **values_of(method.options, setting.given))
    report = {"k": len(centers.values)}
    labelling = Method(
        method.name,
        method.finds,
        partial(_predict, centers),
        takes_features=method.takes_features,
        report=lambda result: report,
    )
    return setting._replace(method=labelling)


def _predict(centers: Centers, image: Image, **features: Any) -> Segmentation:
    """Label an image. The centres already hold the features that they were fitted with."""
    return centers.predict(image)
