"""From a mask to a transparent picture, with a soft edge and no fringe of the old background."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike, Metadata
from imgseg.features.value_range import display_range
from imgseg.io.colour import cast_samples, to_srgb, white_level
from imgseg.io.georeferencing import Transform, rearranged
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError, check_same_size
from imgseg.segmentation.cutout.hints import Hints, at
from imgseg.segmentation.cutout.unmixing import unmix
from imgseg.segmentation.cutout.window import Window, bounds

# The edge may be soft this far to either side: a share of the object's side, and at least so many
# pixels. Larger photos have more pixels across the same blur.
_SOFTNESS, _LEAST_RADIUS = 0.007, 3


def matte(
    image: ImageLike,
    mask: ArrayLike,
    box: ArrayLike | None = None,
    keep: ArrayLike = (),
    drop: ArrayLike = (),
    *,
    markers: ArrayLike | None = None,
    crop: bool = False,
) -> Image:
    """The picture with all but an object made transparent, as `imgseg cutout` writes it.

    Along the outline, alpha is each pixel's share of the object, and the old background is taken
    out of its colour. Opaque pixels are the image's own.

    Parameters
    ----------
    image : array_like, Image or Pillow image
        H×W or H×W×C, of any sample type. What is transparent in it stays so.
    mask : H×W array
        Not 0 on the object. It may come from `cutout` or from any other tool.
    box, keep, drop, markers : optional
        The hints of `cutout`. Give them here too, and the soft edge obeys them as the mask does.
    crop : bool
        Trim the result to what is visible.

    Returns
    -------
    Image
        With the image's sample type and metadata, and alpha as its last channel. `np.asarray` gives
        H×W×4 for any ordinary picture, and `write_image` saves it.

    Examples
    --------
    >>> pixels = np.repeat([[255] * 8 + [127] + [0] * 8], 8, axis=0).astype(np.uint8)
    >>> np.asarray(matte(pixels, pixels < 128))[0, 7:10].tolist()
    [[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]
    """
    picture, inside = as_image(image), np.ma.filled(mask, 0) != 0
    check_same_size("the mask", inside.shape, "the image", (picture.height, picture.width))
    return make_matte(picture, inside, Hints.of(box, keep, drop).on(picture, markers), crop)


def make_matte(image: Image, mask: Array, hints: Hints, crop: bool) -> Image:
    """`matte`, for a boolean mask and hints that have been checked."""
    image = _in_colour(image)
    mask = hints.imposed(mask.copy() if image.valid is None else mask & image.valid, True)
    pixels = np.zeros((image.height, image.width, image.bands + 1), image.samples.dtype)
    if mask.any():
        radius = max(round(_SOFTNESS * math.sqrt(np.count_nonzero(mask))), _LEAST_RADIUS)
        window = Window(bounds(mask)).padded(4 * radius, mask.shape)
        hints = window.hints(hints, window.size)
        _paint(image, window, mask[window.slices], hints, radius, pixels[window.slices])
    metadata = replace(image.metadata, indices=b"", colour_table=())
    if crop:
        if not pixels[..., -1].any():
            raise InputError("the mask is empty, so `crop` would leave nothing")
        visible = Window(bounds(pixels[..., -1]))
        pixels, metadata = pixels[visible.slices].copy(), _moved(metadata, *visible.box[:2])
    return Image(pixels, alpha=True, metadata=metadata)


def _moved(metadata: Metadata, left: int, top: int) -> Metadata:
    """For the part of a picture from this corner on."""
    return replace(metadata, geotags=rearranged(metadata.geotags, Transform(1, 0, left, 0, 1, top)))


def _in_colour(image: Image) -> Image:
    """A grey picture as RGB, which more programs take with alpha. Measurements stay as they are."""
    if image.pixels.dtype == bool:
        image = replace(image, pixels=image.pixels * np.uint8(255))
    if image.bands == 1 and image.samples.dtype.kind == "u" and not image.metadata.pixel_size:
        image = to_srgb(image)
        return image.take_bands([0, 0, 0]) if image.bands == 1 else image
    return image


def _paint(
    image: Image, window: Window, mask: Array, hints: Hints, radius: int, out: Array
) -> None:
    """Fill in the window's colours and alpha. Far from the object they stay 0."""
    samples, dtype = image.samples[window.slices], image.samples.dtype
    colours, full = samples[..., : image.bands], dtype.type(_opaque(dtype))
    valid = None if image.valid is None else image.valid[window.slices]
    black, white = display_range(image)
    band = unmix(colours, white - black, mask, radius, valid)
    for channel in range(image.bands):  # Several times as fast as all at once.
        np.copyto(out[..., channel], colours[..., channel], where=mask)
    out[..., -1] = mask * (samples[..., -1] if image.alpha else full)
    y, x = np.divmod(band.places, mask.shape[1])
    opacity = samples[y, x, -1] if image.alpha else float(full)
    soft = band.alpha < 1
    out[y, x, :-1] = np.where(soft[:, np.newaxis], cast_samples(band.colours, dtype), colours[y, x])
    out[y, x, -1] = np.where(soft, cast_samples(band.alpha * opacity, dtype), opacity)
    hints.imposed(out[..., -1], at(samples[..., -1], hints.keep) if image.alpha else full)
    out[*hints.keep.T[::-1], :-1] = at(colours, hints.keep)


def _opaque(dtype: np.dtype) -> int:
    return np.iinfo(dtype).max if dtype.kind in "ui" else int(white_level(dtype))
