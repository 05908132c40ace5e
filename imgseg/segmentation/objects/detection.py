"""Finds the objects on a background, and gives each a label of its own.

Choose it to count or measure cells, grains, beads, seeds or coins. Its cost follows the number of
pixels, and is lower where the objects are large.

The network recognises objects of about 4 to 45 pixels across, and was trained to find nothing at a
scale that is far from that. So the objects are first detected on an image pyramid, to estimate
their typical diameter. The image is then resized to suit that diameter, and detection runs again.
Objects too large for this scale are finally added from the pyramid.

Estimating is kept apart from detecting, so that the parts of a large picture can share the
estimates of the whole: `normalise` and `Detector.estimate` make them, and `PlaneMapping.apply` and
`Detector.labels` use them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from imgseg.core.image import ImageLike
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_choice, check_number
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import cached
from imgseg.segmentation.objects.network import predict
from imgseg.segmentation.objects.preprocessing import MAX_BRIGHTNESS, normalise, shrink
from imgseg.segmentation.objects.watershed import (
    Detections,
    number_from_top,
    resample_labels,
    split_objects,
)
from imgseg.segmentation.result import Segmentation

POLARITIES = ("auto", "bright", "dark")

# Baked into the weights: these diameters, in the network's pixels, follow from the sizes that it
# was trained on.
_TINY_DIAMETER = 12  # An image of smaller objects is doubled in size, which separates them better.
_IDEAL_DIAMETER = 19  # An image of larger objects is shrunk until they have about this diameter.
_RELIABLE_DIAMETERS = (7, 28)  # These are measured well, and the range spans two pyramid levels.
_OVERSIZED_DIAMETER = 36  # Larger objects may be missed, or come out in fragments.

# The factors by which an image is shrunk come in this many steps to an octave. Otherwise a little
# noise would change the factor and move all objects on the network's pooling grid, which can take
# their confidences across the threshold.
_STEPS_PER_OCTAVE = 3
_RETRY_RATIO = 1.4  # If the scale proves too coarse by this factor, detection runs once more.
_MIN_LEVEL_SIDE = 20  # The pyramid stops before a side gets shorter than this.
# A peak needs this prominence to be an object of its own. The saddles between small objects are
# blurred and therefore shallow, so those objects need less.
_PROMINENCE, _SMALL_PROMINENCE = 0.22, 0.16
_MIN_CONFIDENCE = 0.45  # A less confident object is dropped.
_MIN_BEST_CONFIDENCE = 0.65  # If no object reaches this confidence, the image is taken to be empty.
_MIN_VOTING_CONFIDENCE = 0.6  # A less confident object has no vote on the typical diameter.
_DOUBTFUL_CONFIDENCE = 0.71  # A result with a lower median confidence is often wrong.
_HIGH_CONFIDENCE = 0.8  # An object that reaches this confidence is never replaced.
_FAINT_GAIN = 10  # A high sensitivity looks again at planes that are amplified by this factor.
_SURROUNDINGS = 7  # The side of the square in which an object's local background is measured.


def check_options(values: Mapping[str, Any]) -> None:
    """Raise an `OptionError` unless these are values that `objects` takes for its options."""
    check_choice("polarity", values["polarity"], POLARITIES)
    if values["diameter"] != "auto":
        check_number("diameter", values["diameter"], 1)
    check_number("`sensitivity`", values["sensitivity"], 0, 1)
    if values.get("max_area") is not None:
        check_number("`max_area`", values["max_area"], 1, whole=True)
        if values["max_area"] < values.get("min_area", 1):
            raise OptionError("`max_area` is below `min_area`, so no object could be kept")


def objects(
    image: ImageLike,
    polarity: str = "auto",
    diameter: float | str = "auto",
    *,
    drop_border: bool = False,
    sensitivity: float = 0.5,
    max_area: int | None = None,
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
    sensitivity : float
        From 0 to 1. A higher one adds fainter objects to those that a lower one finds.
    max_area : int, optional
        Leave out the objects of more pixels than this.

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
    check_options(
        {
            "polarity": polarity,
            "diameter": diameter,
            "sensitivity": sensitivity,
            "max_area": max_area,
        }
    )
    picture = as_image(image)
    valid = picture.valid
    if valid is not None and not valid.any():
        return Segmentation(picture, np.zeros(valid.shape, np.int32), 0, background=True)
    detector = Detector(normalise(picture, polarity)[0], only_bright=polarity != "auto")
    estimates = detector.estimate(None if diameter == "auto" else float(diameter))
    estimates.warn_if_doubtful()
    labels = detector.labels(estimates, sensitivity)
    del detector  # Free its planes and maps before the labels are renumbered.
    if valid is not None:
        labels *= valid
    dropped = _border_labels(labels, valid) if drop_border else np.empty(0, int)
    if max_area is not None:
        too_large = np.bincount(labels[labels > 0]) > min(max_area, labels.size)
        dropped = np.append(dropped, np.flatnonzero(too_large))
    return Segmentation(picture, *number_from_top(labels, dropped), background=True)


def _border_labels(labels: Array, valid: Array | None) -> Array:
    """Return the labels that touch the image's edge or a pixel that is not valid, with repeats."""
    edges = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    if valid is not None:
        edges.append(labels[scipy.ndimage.binary_dilation(~valid) & valid])
    return np.concatenate(edges)


class _ScaledDetections(NamedTuple):
    """The objects found in a copy of the image whose sides were divided by `factor`."""

    factor: float
    detections: Detections
    logits: Array

    @property
    def confidence(self) -> float:
        """The median confidence of the objects, or 0 if there are none."""
        confidences = self.detections.confidences
        return float(np.median(confidences)) if len(confidences) else 0.0

    def labels(self, shape: tuple[int, ...], kept: Array | None = None) -> Array:
        """Return a new label map of this shape, with all the objects or those that are `kept`."""
        found = self.detections
        found = found.select(np.ones(len(found.areas), bool) if kept is None else kept)
        return resample_labels(found.labels, self.logits, shape)


class Estimates(NamedTuple):
    """What detection needs to know about the objects of the whole picture."""

    factor: float  # The picture's sides are divided by this before the network sees it.
    brightness: float  # How far the brighter objects lie from the background, in the planes.
    any_size: bool  # Whether objects that are too large for `factor` are wanted too.
    confidence: float  # The median confidence of the objects, or 0 if there are none.

    def warn_if_doubtful(self) -> None:
        """Give a notice if the network doubts what it found at a size of its own choosing."""
        if self.any_size and 0 < self.confidence < _DOUBTFUL_CONFIDENCE:
            notice(
                "the model is unsure of these objects, so check the overlay; "
                "if they are wrong, give `diameter`, or outline some and run imgseg train"
            )


class Detector:
    """Finds the objects in K×H×W normalised planes, running the network once for each scale.

    With `only_bright`, objects that are darker than their surroundings are dropped.
    """

    def __init__(self, planes: Array, only_bright: bool) -> None:
        self._planes, self._only_bright = planes, only_bright
        self._latest: _ScaledDetections | None = None

    def estimate(self, diameter: float | None = None) -> Estimates:
        """Measure the objects' brightness, and their size unless `diameter` gives it."""
        main = self._at(_factor_for(diameter or _typical_diameter(self._pyramid)))
        if diameter is None and main.factor >= 1 and len(main.detections.areas):
            # The pyramid misses or merges small objects, so its estimate tends to be too high.
            # A picture that was doubled has no finer scale, so its objects are not measured again.
            finer_factor = _factor_for(_typical_diameter([main]))
            if finer_factor * _RETRY_RATIO < main.factor:
                main = self._at(finer_factor)
        if diameter is None and main.factor == 1 and main.confidence < _DOUBTFUL_CONFIDENCE:
            # Small objects that touch look like mottle or like clumps until they are enlarged.
            enlarged = _detect(self._planes, 0.5, self._only_bright)
            are_small = _typical_diameter([enlarged]) < _TINY_DIAMETER
            if are_small and enlarged.confidence > max(main.confidence, _MIN_BEST_CONFIDENCE):
                main = self._latest = enlarged
        small = shrink(self._planes, max(main.factor, 1))
        levels = _brightness(small, main.labels(small.shape[1:]), len(main.detections.areas))
        brightness = np.quantile(levels, 0.9, method="lower") if len(levels) else 0
        return Estimates(main.factor, float(brightness), diameter is None, main.confidence)

    def labels(self, estimates: Estimates, sensitivity: float) -> Array:
        """Label the objects, with gaps in the numbering.

        The sensitivity only removes objects from those found at 0.5, or adds some where there are
        none. That is why the objects of a lower one are always among those of a higher one.
        """
        shape, main = self._planes.shape[1:], self._at(estimates.factor)
        labels, confident = main.labels(shape), main.detections.confidences >= _HIGH_CONFIDENCE
        if main.detections.confidences.max(initial=0) < _MIN_BEST_CONFIDENCE:
            labels[:] = 0
        for level in self._pyramid if estimates.any_size else []:
            sizes = level.detections.diameters
            wanted = (sizes > _OVERSIZED_DIAMETER / 3) & (sizes < _OVERSIZED_DIAMETER)
            wanted &= sizes * level.factor > _OVERSIZED_DIAMETER * main.factor
            wanted &= level.detections.confidences >= _HIGH_CONFIDENCE
            if wanted.any():
                add_oversized(labels, confident, level.labels(shape, wanted))
                confident = np.append(confident, wanted[wanted])
        if sensitivity < 0.5:
            least = np.interp(sensitivity, (0, 0.5), (0.75, 0)) * estimates.brightness
            kept = _brightness(self._planes, labels, len(confident)) >= least
            labels *= look_up(np.append(False, kept), labels)
        elif sensitivity > 0.5:
            self._add_faint(labels, estimates.factor, sensitivity)
        return labels

    def _add_faint(self, labels: Array, factor: float, sensitivity: float) -> None:
        """Add to `labels` the objects that show only when the planes are amplified."""
        amplified = (self._planes * _FAINT_GAIN).clip(-MAX_BRIGHTNESS, MAX_BRIGHTNESS)
        least = float(np.interp(sensitivity, (0.5, 1), (0.9, _MIN_CONFIDENCE)))
        faint = _detect(amplified, factor, self._only_bright)
        found = faint.labels(labels.shape)
        confidences = faint.detections.confidences
        overlaps = segment_means((labels > 0).view(np.uint8)[..., None], found, len(confidences))[0]
        # One that lies largely on a known object is that object again, or its halo.
        is_new = np.append(False, (confidences >= least) & (overlaps[:, 0] < 0.2))
        free = look_up(is_new, found) & (labels == 0)
        labels[free] = found[free] + labels.max()

    def _at(self, factor: float) -> _ScaledDetections:
        if self._latest is None or self._latest.factor != factor:
            self._latest = _detect(self._planes, factor, self._only_bright)
        return self._latest

    @cached
    def _pyramid(self) -> list[_ScaledDetections]:
        """The objects at a half, a quarter and so on of the size.

        All these levels together cost a third as much as one pass at full size.
        """
        planes, levels = self._planes, list[_ScaledDetections]()
        while min(planes.shape[1:]) >= 2 * _MIN_LEVEL_SIDE:
            planes = shrink(planes, 2)
            found = _detect(planes, 1, self._only_bright, _SMALL_PROMINENCE)
            levels.append(found._replace(factor=2 ** (len(levels) + 1)))
        return levels


def _brightness(planes: Array, labels: Array, count: int) -> Array:
    """Return how far the mean of each label from 1 to `count` lies from the background."""
    means = [segment_means(plane[..., np.newaxis], labels, count)[0] for plane in planes]
    distances: Array = np.linalg.norm(np.hstack(means), axis=1)
    return distances


def _factor_for(diameter: float) -> float:
    """Return the factor by which to shrink an image whose objects are this many pixels wide.

    It brings them to a size that suits the network. A factor of 0.5 doubles the image instead.
    """
    if diameter < _TINY_DIAMETER:
        return 0.5
    steps = round(_STEPS_PER_OCTAVE * math.log2(diameter / _IDEAL_DIAMETER))
    return 2 ** (max(steps, 0) / _STEPS_PER_OCTAVE)


def _detect(
    planes: Array, factor: float, only_bright: bool, prominence: float = _PROMINENCE
) -> _ScaledDetections:
    """Run the network and the watershed on the planes, shrunk by `factor`."""
    small = shrink(planes, max(factor, 1))
    logits, heights = predict(small, zoom=2 if factor < 1 else 1)
    detections = split_objects(
        heights, _SMALL_PROMINENCE if factor < 1 else prominence, _MIN_CONFIDENCE
    )
    if only_bright:
        labels = resample_labels(detections.labels, logits, small.shape[1:])
        detections = detections.select(_are_bright(labels, len(detections.areas), small[0]))
    return _ScaledDetections(factor, detections, logits)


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
    """Add the objects of `large`, a label map found at a coarser scale, to `labels` in place.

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
    """Tell for each label from 1 to `count` whether it is brighter than the background nearby."""
    values = plane[..., np.newaxis]
    around = scipy.ndimage.maximum_filter(labels, _SURROUNDINGS) * (labels == 0)
    outside, sizes = segment_means(values, around, count)
    if sizes.any():  # An object enclosed by others is compared with their mean background.
        outside[sizes == 0] = np.average(outside[:, 0], weights=sizes)
    brighter: Array = segment_means(values, labels, count)[0] > outside
    return brighter[:, 0]
