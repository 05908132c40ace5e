"""Selection of the part of an image to work on: some of its bands, and the pixels under a mask."""

from collections.abc import Iterable
from numbers import Integral

from numpy.typing import ArrayLike

from imgseg.core.image import Image
from imgseg.io.label_maps import as_mask
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, OptionError, check_same_size

Bands = Iterable[int | str] | int | str


def plain_band_names(image: Image) -> list[str]:
    """Return default names for an image's bands: grey; red, green and blue; or band1, band2..."""
    names = {1: ["grey"], 3: ["red", "green", "blue"]}.get(image.bands)
    return names or [f"band{number}" for number in range(1, image.bands + 1)]


def with_bands(image: Image, bands: Bands | None) -> Image:
    """Return the image with only the given bands, in the given order, and any alpha channel.

    A band is given by its name or by its number from 1.
    """
    if bands is None:
        return image
    listed = [bands] if isinstance(bands, str | Integral) else list(bands)  # type: ignore[arg-type]
    if not listed:
        raise OptionError("`bands` cannot be empty")
    chosen = image.take_bands([_band_index(image, band) for band in listed])
    locked(chosen.pixels)
    return chosen


def _band_index(image: Image, band: object) -> int:
    """Return the index from 0 of a band that is given by name, or by number from 1."""
    for names in (image.metadata.band_names, plain_band_names(image)):
        folded = [name.casefold() for name in names]
        if str(band).casefold() in folded and not str(band).isdecimal():
            return folded.index(str(band).casefold())
    if str(band).isdecimal() and 1 <= float(str(band)) <= image.bands:
        return int(str(band)) - 1
    names = [name for name in image.metadata.band_names if name] or plain_band_names(image)
    raise InputError(
        f"has no band {band}; `bands` takes 1 to {image.bands}, or {', '.join(names[:12])}"
    )


def under_mask(image: Image, mask: ArrayLike | None) -> Image:
    """Return the image with its pixels marked as invalid wherever `mask` is 0."""
    if mask is None:
        return image
    kept = as_mask(mask)
    check_same_size("the mask", kept.shape, "the image", (image.height, image.width))
    return image.within(kept)


def as_rgb(bands: Array) -> Array:
    """Select three bands from the last axis to serve as red, green and blue.

    One band gives grey, two give magenta and green, and of more than three the first are taken.
    """
    count = bands.shape[-1]
    return bands[..., :3] if count >= 3 else bands[..., [0, count - 1, 0]]
