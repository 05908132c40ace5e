"""The image that every layer works on: upright samples, and what they mean."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError

GeoTag = tuple[int, int, str | tuple[float, ...]]

# GIS tools mark missing data with the float type's limit, declared to six digits or not at all.
_NEAR_LIMIT = 0.99999


@dataclass(frozen=True)
class Metadata:
    """What outputs carry over from their input."""

    icc_profile: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # gAMA, cHRM, sRGB, cICP as (name, data).
    dpi: tuple[float, float] | None = None
    geotags: tuple[GeoTag, ...] = ()  # GeoTIFF tags as (code, TIFF type, value).


@dataclass(frozen=True, eq=False)
class Image:
    """Upright pixels, H×W or H×W×C. `np.asarray(image)` gives them.

    Wrap an array yourself to say what it means: `alpha` if its last channel is opacity (not
    premultiplied), `nodata` for the sample value that marks a missing measurement.
    """

    pixels: Array = field(repr=False)
    alpha: bool = False
    nodata: float | None = None
    cmyk: bool = False
    metadata: Metadata = field(default=Metadata(), repr=False)

    def __post_init__(self) -> None:
        pixels = self.pixels
        if pixels.dtype.kind not in "buif":
            raise InputError(f"samples must be integers or floats, not {pixels.dtype}")
        if pixels.ndim not in (2, 3) or pixels.size == 0:
            raise InputError(f"an image is H×W or H×W×C and not empty, but this is {pixels.shape}")
        if self.alpha and self.channels < 2:
            raise InputError("an image with alpha needs at least two channels")
        if not isinstance(self.nodata, Real | None):
            raise InputError(f"nodata must be a number, not {self.nodata!r}")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def channels(self) -> int:
        return 1 if self.pixels.ndim == 2 else int(self.pixels.shape[2])

    @property
    def bands(self) -> int:
        """The number of channels other than alpha."""
        return self.channels - self.alpha

    @cached_property
    def samples(self) -> Array:
        """The pixels as kernels take them: H×W×C, contiguous, read-only, in native byte order."""
        dtype = self.pixels.dtype.newbyteorder("=")
        if dtype.kind == "b":
            dtype = np.dtype(np.uint8)
        elif dtype.kind == "f":
            dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        return frozen(self.pixels, dtype).reshape(self.height, self.width, self.channels)

    @cached_property
    def valid(self) -> Array | None:
        """H×W, false where a pixel is transparent, NaN, huge or nodata. None if none is."""
        samples = self.samples
        tests = []
        if self.alpha:
            tests.append(samples[..., -1] != 0)
        if samples.dtype.kind == "f":
            tests.append((np.abs(samples) < _NEAR_LIMIT * np.finfo(samples.dtype).max).all(axis=2))
        if self.nodata is not None:
            measured = samples[..., : self.bands] != self.nodata
            # In 8 bits the nodata value is also an ordinary level: pure red is not missing.
            tests.append(measured.any(axis=2) if samples.itemsize == 1 else measured.all(axis=2))
        if all(test.all() for test in tests):
            return None
        return frozen(np.logical_and.reduce(tests))


# An `Image`, a Pillow image, or anything that `np.asarray` makes pixels of.
ImageLike = Any
