"""Turns the bands of a picture, of any number and sample type, into a trained model's input.

Each band is first standardised by its levels, so that its usual values run from -1 to 1. The levels
are either fixed in the model, which keeps absolute values such as reflectances meaningful, or
measured in each picture, which cancels changes of exposure. The standardised bands are then
projected on their principal components, which are the planes that the network reads.

Baked into stored models: a change to how `Normalisation` makes planes changes what they predict.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image
import scipy

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array, spread_evenly
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

MAX_PLANES = 12  # Further principal components, as of a hyperspectral picture, are dropped.

SAMPLE_SIZE = 1 << 15  # This many pixels suffice to estimate a percentile or a covariance.
_PERCENTILES = (0.1, 99.9)
_MAX_LEVEL = 4  # Standardised values are clipped here, so that a hot pixel stays harmless.
# A picture's contrast is raised at most this much more than any training picture's was. Beyond
# that, the noise of an empty field would pass for objects.
_MAX_GAIN = 2.5
_MAX_WHITENING = 3  # A minor component, such as a hue, is amplified by at most this factor.
_INPUT_GAIN = 1.5  # This gives the planes about the spread that the shipped weights are used to.
# Levels are measured in each picture if that leaves less than this share of the variance that a
# class's mean colour has between pictures. A drift below the floor, in half ranges, is no evidence.
_DRIFT_SHARE, _DRIFT_FLOOR = 0.25, 0.1


class Levels(NamedTuple):
    """The centre and half the width of each band's range, without its outliers, in sample units."""

    centres: Array
    spreads: Array

    @classmethod
    def of(cls, sample: Array) -> "Levels":
        """Measure the levels of an n×C sample of pixels."""
        low, high = np.percentile(sample, _PERCENTILES, axis=0)
        # A band that is flat but for a few pixels is measured by those.
        spreads = np.where(high > low, high - low, np.ptp(sample, axis=0)) / 2
        return cls(low / 2 + high / 2, np.where(spreads > 0, spreads, 1))

    def standardise(self, sample: Array) -> Array:
        """Scale n×C pixels so that each band's usual range is -1 to 1, and clip far outliers."""
        values: Array = (sample - self.centres) / self.spreads
        return values.clip(-_MAX_LEVEL, _MAX_LEVEL)


class Normalisation(NamedTuple):
    """How a model scales a picture's bands and projects them on the network's input channels."""

    # The levels of the training pictures. With `per_picture` they only bound a picture's own, and
    # the spreads are the smallest that any training picture had.
    levels: Levels
    per_picture: bool
    sample_type: str  # NumPy's name for the type of the training pictures' samples.
    projection: Array  # planes×bands.

    @property
    def bands(self) -> int:
        return int(self.projection.shape[1])

    def levels_for(self, image: Image) -> Levels:
        """Return the centre and spread by which to scale each band of this picture.

        They are those of the training pictures, unless the model measures each picture or the
        sample type differs. A picture with the wrong number of bands raises an `InputError`.
        """
        if image.bands != self.bands:
            raise InputError(
                f"the model was trained on {count_bands(self.bands)}, but this picture has "
                f"{image.bands}; choose the same ones with `bands`, or train on such pictures"
            )
        sample = sample_pixels(image)
        if not len(sample):
            return self.levels
        own = Levels.of(sample)
        if image.samples.dtype.name != self.sample_type:
            if not self.per_picture:
                notice(
                    f"the model was trained on {self.sample_type} samples, and these are "
                    f"{image.samples.dtype.name}, so their range was stretched to match"
                )
            return own
        if self.per_picture:
            # An empty field does not fill the range, and stays at the dark or the bright end.
            spreads = np.maximum(own.spreads, self.levels.spreads / _MAX_GAIN)
            slack = spreads - own.spreads
            return Levels(
                self.levels.centres.clip(own.centres - slack, own.centres + slack), spreads
            )
        if np.abs(self.levels.standardise(own.centres)).max() > _MAX_LEVEL / 2:
            notice(
                "the values lie far from those that the model was trained on; "
                "label this picture too and train again"
            )
        return self.levels

    def planes(self, image: Image, levels: Levels, shrink: float, multiple: int = 1) -> Array:
        """Return the picture as P×h×w float32 planes, with its sides divided by `shrink`.

        The picture is first extended at the right and bottom, by mirroring, to a `multiple` of
        pixels. Pixels that are not valid take the values of the nearest that are.
        """
        padding = (0, -image.height % multiple), (0, -image.width % multiple)

        def shrunk(plane: Array) -> Array:
            padded = np.pad(plane.astype(np.float32, copy=False), padding, "symmetric")
            return resize(padded, 1 / shrink)

        def standardised(band: int) -> Array:
            samples = image.samples[..., band]
            exact = np.result_type(samples, np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.subtract(samples, levels.centres[band], dtype=exact)
                values /= exact.type(levels.spreads[band])
            values.clip(-_MAX_LEVEL, _MAX_LEVEL, out=values)
            return values if image.valid is None else np.where(image.valid, values, 0)

        weights = self.projection.astype(np.float32)[..., np.newaxis, np.newaxis]
        planes: Array = weights[:, 0] * shrunk(standardised(0))
        for band in range(1, self.bands):
            planes += weights[:, band] * shrunk(standardised(band))
        if image.valid is None or not image.valid.any():
            return planes
        coverage = shrunk(image.valid)
        planes /= np.maximum(coverage, 1e-3)
        rows, columns = scipy.ndimage.distance_transform_edt(
            coverage < 1e-3, return_distances=False, return_indices=True
        )
        return np.ascontiguousarray(planes[:, rows, columns])


def fit_normalisation(images: Sequence[Image], class_means: Array | None) -> Normalisation:
    """Choose the normalisation for these training pictures.

    `class_means` is pictures×classes×bands: each class's mean colour, or NaN where it is absent.
    Without it, levels are measured in each picture.
    """
    samples = [sample_pixels(image) for image in images]
    own, shared = [Levels.of(each) for each in samples], Levels.of(np.concatenate(samples))
    types = [image.samples.dtype.name for image in images]
    per_picture = True
    if class_means is not None and len(set(types)) == 1:
        shared_drift = _drift(class_means, [shared] * len(images))
        per_picture = _drift(class_means, own) < _DRIFT_SHARE * (shared_drift - _DRIFT_FLOOR**2)
    used = own if per_picture else [shared] * len(images)
    standardised = np.concatenate(list(map(Levels.standardise, used, samples)))
    alike = [each.spreads for each, name in zip(used, types, strict=True) if name == types[0]]
    levels = shared._replace(spreads=np.min(alike, axis=0))
    return Normalisation(levels, per_picture, types[0], _principal_components(standardised))


def _drift(class_means: Array, levels: Sequence[Levels]) -> float:
    """The variance of a class's standardised colour between pictures, averaged over the classes."""
    means = np.stack(list(map(Levels.standardise, levels, class_means)))
    return float(np.ma.masked_invalid(means).var(axis=0).mean())


def _principal_components(sample: Array) -> Array:
    """Return a projection on the main axes of an n×C sample, in which minor ones are amplified."""
    bands = sample.shape[1]
    variances, vectors = np.linalg.eigh(np.atleast_2d(np.cov(sample, rowvar=False, bias=True)))
    deviations = np.sqrt(variances[::-1][:MAX_PLANES].clip(1e-12))
    axes = vectors.T[::-1][:MAX_PLANES]
    # An eigenvector's sign is arbitrary. This makes the first one point towards brighter pixels.
    axes = axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    gains = np.minimum(np.sqrt(deviations[0] / deviations), _MAX_WHITENING)
    projection: Array = axes * gains[:, np.newaxis] * _INPUT_GAIN / np.sqrt(bands)
    return projection


def sample_pixels(image: Image) -> Array:
    """Return the bands of some valid pixels from all over the picture, as n×C float64."""
    positions = None if image.valid is None else np.flatnonzero(image.valid)
    count = image.height * image.width if positions is None else len(positions)
    chosen = spread_evenly(count, SAMPLE_SIZE)
    pixels = image.samples.reshape(-1, image.channels)
    sample: Array = pixels[chosen if positions is None else positions[chosen], : image.bands]
    return sample.astype(float)


def resize(plane: Array, zoom: float) -> Array:
    """Multiply the sides of a float32 plane by `zoom`, with a bilinear, antialiasing filter."""
    if zoom == 1:
        return plane
    height, width = (max(1, round(side * zoom)) for side in plane.shape)
    picture = PIL.Image.fromarray(plane).resize((width, height), PIL.Image.Resampling.BILINEAR)
    return np.asarray(picture)


def count_bands(count: int) -> str:
    return f"{count} band{'s' * (count != 1)}"
