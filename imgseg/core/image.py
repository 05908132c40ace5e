"""The image that every layer works on: upright samples, their validity and their metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from imgseg.core.metadata import Metadata
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import cached

# GIS tools mark missing data with the largest value of the float type, which they declare to six
# digits or not at all. A sample beyond this share of that limit therefore counts as missing.
NEAR_LIMIT = 0.99999


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """An image's upright pixels, mask and metadata. `np.asarray(image)` gives the pixels.

    Parameters
    ----------
    pixels : ndarray, H×W or H×W×C
        Integers or floats.
    alpha : bool
        Whether the last channel is opacity, not premultiplied. Where it is 0, a pixel is left out.
    nodata : float, optional
        The sample value that marks a missing measurement.
    cmyk : bool
        Whether the four bands are cyan, magenta, yellow and black.
    metadata : Metadata
        Georeferencing, pixel size, colour profile and so on, usually taken from another image.
    mask : ndarray of bool, H×W, optional
        False where a pixel is left out, whatever its samples.

    Examples
    --------
    >>> Image(np.array([[12, -9999]]), nodata=-9999).valid
    array([[ True, False]])
    >>> Image(np.zeros((480, 640, 4), np.uint8), alpha=True)
    <Image 640×480, 3 bands, uint8, alpha>
    """

    pixels: Array
    alpha: bool = False
    nodata: float | None = None
    cmyk: bool = False
    metadata: Metadata = field(default=Metadata())
    mask: Array | None = None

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
        mask, grid = self.mask, pixels.shape[:2]
        if mask is not None and (mask.dtype != bool or mask.shape != grid):
            raise InputError(f"`mask` must be bool of shape {grid}, not {mask.dtype} {mask.shape}")

    def __repr__(self) -> str:
        size = self.metadata.pixel_size
        facts = [
            f"{self.width}×{self.height}",
            "CMYK" if self.cmyk else f"{self.bands} band{'s' * (self.bands != 1)}",
            str(self.pixels.dtype),
            "alpha" * self.alpha,
            "" if self.nodata is None else f"nodata {self.nodata:g}",
            "masked" * (self.mask is not None),
            "georeferenced" * bool(self.metadata.transform),
            f"pixels of {size.width:g}×{size.height:g} {size.unit or 'units'}" if size else "",
        ]
        return f"<Image {', '.join(filter(None, facts))}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `pixels`, which is (H, W) or (H, W, C)."""
        return tuple(self.pixels.shape)

    @property
    def dtype(self) -> np.dtype:
        """The sample type of `pixels`."""
        return self.pixels.dtype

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

    @cached
    def samples(self) -> Array:
        """The pixels in the form that kernels take: H×W×C, contiguous, read-only, native order."""
        dtype = self.pixels.dtype.newbyteorder("=")
        if dtype.kind == "b":
            dtype = np.dtype(np.uint8)
        elif dtype.kind == "f":
            dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        return frozen(self.pixels, dtype).reshape(self.height, self.width, self.channels)

    @cached
    def valid(self) -> Array | None:
        """An H×W mask of the pixels that hold data, or None if all of them do.

        A pixel is invalid if it is masked, transparent, NaN, nodata, or at the float type's limit.
        """
        samples = self.samples
        tests = [] if self.mask is None else [self.mask]
        if self.alpha:
            tests.append(samples[..., -1] != 0)
        if samples.dtype.kind == "f":
            tests.append((np.abs(samples) < NEAR_LIMIT * np.finfo(samples.dtype).max).all(axis=2))
        if self.nodata is not None:
            measured = samples[..., : self.bands] != exact_nodata(self.nodata, samples.dtype)
            # In 8 bits the nodata value is also an ordinary level, so a pixel is missing only if
            # all its bands have it. Otherwise a nodata value of 0 would hide pure red.
            tests.append(measured.any(axis=2) if samples.itemsize == 1 else measured.all(axis=2))
        if all(test.all() for test in tests):
            return None
        return frozen(np.logical_and.reduce(tests))

    def within(self, keep: Array) -> "Image":
        """Return the image with pixels masked out wherever the H×W array `keep` is false."""
        if keep.all():
            return self
        return replace(self, mask=keep if self.mask is None else keep & self.mask)

    def take_bands(self, bands: Sequence[int]) -> "Image":
        """Return the bands with these indices, with their names and scales. Alpha is kept."""
        if list(bands) == list(range(self.bands)):
            return self
        pixels = self.samples[..., [*bands, *range(self.bands, self.channels)]]
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return replace(self, pixels=pixels, cmyk=False, metadata=self.metadata.of_bands(bands))


def exact_nodata(value: str | float, dtype: np.dtype) -> float:
    """Convert a nodata value, or its text, to a number that equals only the samples it stands for.

    The result is a float, except for 64-bit integers beyond 2**53, several of which would equal one
    float. A type's largest integer is recognised even if it has been rounded up to a float.
    """
    number = float(value)
    if dtype.kind not in "iu" or abs(number) < 2**53:
        return number
    limits = np.iinfo(dtype)
    if not float(limits.min) <= number <= float(limits.max):
        return number
    is_exact = isinstance(value, Integral) or str(value).strip().lstrip("-").isdecimal()
    return min(max(int(value if is_exact else number), limits.min), limits.max)


def from_array(pixels: Array) -> Image:
    """Wrap an array as an image. Only a uint8 array with four channels is taken to have alpha."""
    return Image(pixels, alpha=pixels.dtype == np.uint8 and pixels.shape[2:] == (4,))


class Decoded(NamedTuple):
    """A decoder's result: the image as the file stores it, and the file's orientation tag."""

    image: Image
    orientation: object = None  # An EXIF orientation, from 1 to 8.


# An `Image`, a Pillow image, a file's path or bytes, or whatever `np.asarray` makes pixels of.
ImageLike = Any
