"""Finds the objects on a background, and gives each a label of its own.

Choose it to count or measure cells, grains, beads, seeds or coins. Its cost follows the number of
pixels, and is lower where the objects are large.

The network recognises objects of about 4 to 45 pixels across, and was trained to find nothing at a
scale that is far from that. So the objects are first detected on an image pyramid, to estimate
their typical diameter. The image is then resized to suit that diameter, and detection runs again.
Objects too large for this scale are finally added from the pyramid.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from imgseg.core.image import ImageLike
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_choice, check_number
from imgseg.segmentation.objects.network import predict
from imgseg.segmentation.objects.preprocessing import has_dark_objects, shrink, to_planes
from imgseg.segmentation.objects.watershed import Detections, resample_labels, split_objects
from imgseg.segmentation.result import Segmentation

POLARITIES = ("auto", "bright", "dark")

# Baked into the weights: these diameters, in the network's pixels, follow from the sizes that it
# was trained on.
_TINY_DIAMETER = 10  # An image of smaller objects is doubled in size, which separates them better.
_IDEAL_DIAMETER = 19  # An image of larger objects is shrunk until they have this diameter.
_RELIABLE_DIAMETERS = (7, 28)  # These are measured well, and the range spans two pyramid levels.
_OVERSIZED_DIAMETER = 36  # Larger objects may be missed, or come out in fragments.

_MIN_RESIZE = 1.15  # Resampling blurs, so an image is never shrunk by a smaller factor.
_RETRY_RATIO = 1.4  # If the scale proves too coarse by this factor, detection runs once more.
_MIN_LEVEL_SIDE = 20  # The pyramid stops before a side gets shorter than this.
# A peak needs this prominence to be an object of its own. The saddles between small objects are
# blurred and therefore shallow, so those objects need less.
_PROMINENCE, _SMALL_PROMINENCE = 0.22, 0.13
_MIN_VOTING_CONFIDENCE = 0.66  # A less confident object has no vote on the typical diameter.
_HIGH_CONFIDENCE = 0.8  # An object that reaches this confidence is never vetoed or replaced.
_MIN_EDGE = 0.3  # An edge has a second difference of at least this share of the image's range.
_SURROUNDINGS = 7  # The side of the square in which an object's local background is measured.


def check_options(values: Mapping[str, Any]) -> None:
    """Raise an `OptionError` unless `polarity` and `diameter` are values that `objects` takes."""
    check_choice("polarity", values["polarity"], POLARITIES)
    if values["diameter"] != "auto":
        check_number("diameter", values["diameter"], 1)


def objects(
    image: ImageLike,
    polarity: str = "auto",
    diameter: float | str = "auto",
    *,
    drop_border: bool = False,
) -> Segmentation:
    """Find the objects on a background, and separate those that touch.

    Parameters
    ----------
    image : Image, array or Pillow image
        Grey, colour or any number of bands, of any sample type.
    polarity : {"auto", "bright", "dark"}
        Keep only the objects that are brighter, or darker, than the background near them.
        "auto" keeps both kinds.
    diameter : float or "auto"
        The width in pixels of a typical object. A smaller one finds finer things and splits more;
        a larger one ignores specks and merges more. "auto" measures it.
    drop_border : bool
        Leave out the objects that may be cut off: those that touch the image's edge, or pixels
        that are left out.

    Returns
    -------
    Segmentation
        The background is 0, and `n_segments` is the count. Objects are numbered from the top.

    Examples
    --------
    >>> y, x = np.mgrid[:60, :90]
    >>> touching = (np.hypot(y - 30, x - 30) < 15) | (np.hypot(y - 30, x - 57) < 15)
    >>> objects(touching).n_segments
    2
    """
    check_options({"polarity": polarity, "diameter": diameter})
    picture = as_image(image)
    valid = picture.valid
    if valid is not None and not valid.any():
        return Segmentation(picture, np.zeros(valid.shape, np.int32), 0, background=True)
    planes = to_planes(picture)
    # The network does best with bright objects. Inverting dark ones also makes a photographic
    # negative give the same labels.
    if polarity == "dark" or (polarity == "auto" and has_dark_objects(planes[0])):
        planes[0] *= -1
    size = None if diameter == "auto" else float(diameter)
    labels = _find_labels(planes, size, only_bright=polarity != "auto")
    if valid is not None:
        labels *= valid
    dropped = _border_labels(labels, valid) if drop_border else np.empty(0, int)
    return Segmentation(picture, *_number_from_top(labels, dropped), background=True)


def _border_labels(labels: Array, valid: Array | None) -> Array:
    """Return the labels that touch the image's edge or a pixel that is not valid, with repeats."""
    edges = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    if valid is not None:
        edges.append(labels[scipy.ndimage.binary_dilation(~valid) & valid])
    return np.concatenate(edges)


def _number_from_top(labels: Array, dropped: Array) -> tuple[Array, int]:
    """Renumber the objects from 1 in raster order, without those in `dropped`.

    Returns the labels, which are changed in place, and the number of objects.
    """
    starts = np.diff(labels, axis=1, prepend=np.int32(0)) != 0
    present, firsts = np.unique(labels[starts], return_index=True)
    in_order = present[np.argsort(firsts)]
    kept = in_order[(in_order > 0) & ~np.isin(in_order, dropped)]
    numbers = np.zeros(present.max(initial=0) + 1, np.int32)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return look_up(numbers, labels, out=labels), len(kept)


class _ScaledDetections(NamedTuple):
    """The objects found in a copy of the image whose sides were divided by `factor`."""

    factor: float
    detections: Detections
    logits: Array

    def labels(self, shape: tuple[int, ...]) -> Array:
        """Return the objects' labels, resampled to an image of this shape."""
        return resample_labels(self.detections.labels, self.logits, shape)


def _find_labels(planes: Array, diameter: float | None, only_bright: bool) -> Array:
    """Label the objects in K×H×W planes. If `diameter` is None, their size is estimated first."""
    shape = planes.shape[1:]
    if diameter is not None:
        return _detect(planes, _factor_for(diameter), only_bright).labels(shape)
    pyramid = list(_detect_on_pyramid(planes, only_bright))
    main = _detect(planes, _factor_for(_typical_diameter(pyramid)), only_bright)
    # The pyramid misses or merges small objects, so its estimate tends to be too high.
    finer_factor = _factor_for(_typical_diameter([main]))
    if finer_factor * _RETRY_RATIO < main.factor and len(main.detections.areas):
        main = _detect(planes, finer_factor, only_bright)
    labels, confident = main.labels(shape), main.detections.confidences >= _HIGH_CONFIDENCE
    for level in pyramid:
        sizes = level.detections.diameters
        wanted = (sizes * level.factor > _OVERSIZED_DIAMETER * main.factor) & (
            level.detections.confidences >= _HIGH_CONFIDENCE
        )
        wanted &= (sizes > _OVERSIZED_DIAMETER / 3) & (sizes < _OVERSIZED_DIAMETER)
        if wanted.any():
            add_oversized(
                labels,
                confident,
                resample_labels(level.detections.select(wanted).labels, level.logits, shape),
            )
            confident = np.append(confident, wanted[wanted])
    return labels


def _factor_for(diameter: float) -> float:
    """Return the factor by which to shrink an image so that objects of this diameter suit the
    network.
    """
    if diameter < _TINY_DIAMETER:
        return 0.5
    return diameter / _IDEAL_DIAMETER if diameter > _MIN_RESIZE * _IDEAL_DIAMETER else 1


def _detect(
    planes: Array, factor: float, only_bright: bool, prominence: float = _PROMINENCE
) -> _ScaledDetections:
    """Run the network and the watershed on the planes, shrunk by `factor`.

    With `only_bright`, objects that are darker than their surroundings are dropped.
    """
    small = shrink(planes, max(factor, 1))
    logits, heights = predict(small, zoom=2 if factor < 1 else 1)
    detections = split_objects(heights, _SMALL_PROMINENCE if factor < 1 else prominence)
    if 0 < detections.confidences.max(initial=0) < _HIGH_CONFIDENCE and _is_smooth(small):
        detections = detections.select(detections.confidences >= _HIGH_CONFIDENCE)
    if only_bright:
        labels = resample_labels(detections.labels, logits, small.shape[1:])
        detections = detections.select(_are_bright(labels, len(detections.areas), small[0]))
    return _ScaledDetections(factor, detections, logits)


def _is_smooth(planes: Array) -> bool:
    """Tell whether the planes have no sharp edge.

    In a much reduced image, uneven illumination can look like faint objects, and this test rejects
    them.
    """
    curvature = max(np.abs(np.diff(planes, 2, axis)).max(initial=0) for axis in (1, 2))
    return bool(curvature < _MIN_EDGE * np.ptp(planes))


def _detect_on_pyramid(planes: Array, only_bright: bool) -> Iterator[_ScaledDetections]:
    """Detect objects at a half, a quarter and so on of the image's size.

    All these levels together cost a third as much as one pass at full size.
    """
    factor = 1
    while min(planes.shape[1:]) >= 2 * _MIN_LEVEL_SIDE:
        planes, factor = shrink(planes, 2), 2 * factor
        yield _detect(planes, 1, only_bright, _SMALL_PROMINENCE)._replace(factor=factor)


def _typical_diameter(levels: Sequence[_ScaledDetections]) -> float:
    """Estimate the objects' diameter in image pixels, as a weighted median over all levels.

    Confident and large objects weigh more. Where the sizes differ widely the estimate is lowered,
    because oversized objects can be added later but missed small ones cannot.
    """
    sizes, votes = [np.full(1, _IDEAL_DIAMETER)], [np.full(1, 1e-9)]
    for level in levels:
        diameters, confidences = level.detections.diameters, level.detections.confidences
        reliable = (diameters >= _RELIABLE_DIAMETERS[0]) | (level is levels[0])
        reliable &= (diameters < _RELIABLE_DIAMETERS[1]) | (level is levels[-1])
        sizes.append(diameters * level.factor)
        votes.append(
            reliable * np.maximum(confidences - _MIN_VOTING_CONFIDENCE, 0) ** 2 * np.cbrt(sizes[-1])
        )
    small, median = np.quantile(
        np.concatenate(sizes), (0.15, 0.5), weights=np.concatenate(votes), method="inverted_cdf"
    )
    return float(min(median, small * _IDEAL_DIAMETER / _RELIABLE_DIAMETERS[0]))


def add_oversized(labels: Array, confident: Array, large: Array) -> None:
    """Add objects from the label map `large`, which was found at a coarser scale, to `labels` in
    place.

    A large object is skipped if a confident object already lies in it. Otherwise it replaces the
    doubtful objects in it, which are its fragments. Item i of `confident` belongs to label i + 1,
    and the added objects are numbered after the existing ones.
    """
    # Viewing the mask as bytes reuses a kernel that is already compiled.
    marked = (large > 0).view(np.uint8)[..., np.newaxis]
    covered = segment_means(marked, labels, len(confident))[0][:, 0] > 0.5
    inside = look_up(np.append(False, covered), labels) & (large > 0)
    inner, outer = labels[inside], large[inside]
    refused = np.zeros(large.max() + 1, bool)
    refused[0] = refused[outer[confident[inner - 1]]] = True
    fragments = np.zeros(len(confident) + 1, bool)
    fragments[inner[~refused[outer] & ~confident[inner - 1]]] = True
    labels[look_up(fragments, labels)] = 0
    free = (labels == 0) & ~look_up(refused, large)
    labels[free] = large[free] + len(confident)


def _are_bright(labels: Array, count: int, plane: Array) -> Array:
    """Tell for each label from 1 to `count` whether its object is brighter than the background near
    it.
    """
    values = plane[..., np.newaxis]
    around = scipy.ndimage.maximum_filter(labels, _SURROUNDINGS) * (labels == 0)
    outside, sizes = segment_means(values, around, count)
    if sizes.any():  # An object enclosed by others is compared with their mean background.
        outside[sizes == 0] = np.average(outside[:, 0], weights=sizes)
    brighter: Array = segment_means(values, labels, count)[0] > outside
    return brighter[:, 0]
