"""Alpha matting: from a mask to a transparent picture with a soft edge and no background fringe.

A pixel near the outline is modelled as a mix of the object's and the background's local colours.
That gives a good alpha where those colours are uniform and far apart, and a poor one elsewhere. So
the estimate is weighed against the mask by their variances, in the manner of Bayesian matting
(Chuang et al., 2001).
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageColor
import PIL.ImageFilter
from numpy.typing import ArrayLike

from imgseg.core.geotags import Transform, rearranged
from imgseg.core.image import Image, ImageLike
from imgseg.features.value_range import display_pixels, display_range
from imgseg.io.colour import cast_samples, to_srgb, white_level
from imgseg.io.derived import as_overlay
from imgseg.io.label_maps import as_mask
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError, OptionError, check_same_size
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.threads import parallel_map, row_bands, spans
from imgseg.segmentation.cutout.hints import Crop, Hints, bounding_box
from imgseg.segmentation.cutout.refinement import sunflower_offsets
from imgseg.segmentation.scribbles import values_at

# The soft edge reaches this share of the object's size to either side of the outline, since the
# same blur spans more pixels in a larger photo. It reaches at least `_MIN_RADIUS` pixels.
_SOFTNESS, _MIN_RADIUS = 0.007, 3
_BACKGROUND, _OBJECT, _INVALID = range(3)  # The side of the outline that a pixel is on.
_SAMPLES = 48  # The local colours are estimated from this many pixels.
_REACH = 2.4  # The radius of the disc that they are drawn from, in half widths of the soft band.
# A sample's weight is the share of the pixels around it that lie on its own side of the outline,
# raised to this power. That favours the samples whose colour is not a mix.
_PURITY = 20
_NOISE = 0.012  # The assumed standard deviation of a sample, as a share of the value range.
# The variance of the mask as an estimate of alpha on the outline, and the power by which that
# falls away from the outline.
_MASK_VARIANCE, _MASK_VARIANCE_POWER = 0.3, 1.5
_SLACK = 0.04  # An alpha this close to 0 or 1 is rounded to it, since the difference is noise.
_PIXELS_AT_ONCE = 1 << 13  # A thread takes this many pixels at a time.


class EdgeBand(NamedTuple):
    """The estimated alpha and foreground colour of the n pixels near a mask's outline."""

    positions: Array  # n indices into the flattened picture.
    alpha: Array  # n float32, from 0 to 1.
    colours: Array  # n×C float32: the object's colour, with the background's share removed.


class _MattingInputs(NamedTuple):
    """What the matting kernel reads."""

    samples: Array  # H×W×C
    sides: Array  # H×W uint8: `_BACKGROUND`, `_OBJECT` or `_INVALID`.
    depths: Array  # H×W uint8: the object's share of a square around each pixel, out of 255.
    offsets: Array  # Where colours are sampled, relative to a pixel.
    nearness: Array  # The weight of each offset.
    purity: Array  # 2×256: for each side, the weight of a sample at each depth.
    mask_variances: Array  # 256: the variance of the mask at each depth.
    noise: float  # The variance of a sample.


def matte(
    image: ImageLike,
    mask: ArrayLike,
    box: ArrayLike | None = None,
    keep: ArrayLike = (),
    drop: ArrayLike = (),
    *,
    markers: ArrayLike | None = None,
    crop: bool = False,
    background: str | None = None,
) -> Image:
    """Make everything but an object transparent, as `imgseg cutout` does.

    Along the outline, alpha is each pixel's share of the object, and the old background is taken
    out of its colour. Opaque pixels are the image's own.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type. What is transparent in it stays so.
    mask : path or H×W array
        Nonzero on the object. It may come from `cutout` or from any other tool.
    box, keep, drop, markers : optional
        The hints of `cutout`. Give them here too, and the soft edge obeys them as the mask does.
    crop : bool
        Trim the result to what is visible.
    background : str, optional
        Composite the object on this CSS colour, such as "white" or "#e0e0ff". The result is then
        RGB without alpha.

    Returns
    -------
    Image
        It has the image's sample type and metadata, and alpha as its last channel. `np.asarray`
        gives H×W×4 for any ordinary picture, and `write_image` saves it.

    Examples
    --------
    >>> pixels = np.repeat([[255] * 8 + [127] + [0] * 8], 8, axis=0).astype(np.uint8)
    >>> np.asarray(matte(pixels, pixels < 128))[0, 7:10].tolist()
    [[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]
    """
    check_background(background)
    picture, inside = as_image(image), as_mask(mask)
    check_same_size("the mask", inside.shape, "the image", (picture.height, picture.width))
    cut = make_matte(picture, inside, Hints.of(box, keep, drop).on(picture, markers), crop)
    return cut if background is None else on_background(cut, picture, background)


def check_background(colour: str | None) -> None:
    """Raise an error unless the colour is absent, or is an opaque colour as CSS writes it."""
    with suppress(ValueError):
        if colour is None or len(PIL.ImageColor.getrgb(str(colour))) == 3:
            return
    raise OptionError(f"`background` must be a colour such as white or '#e0e0ff', not {colour!r}")


def on_background(cut: Image, source: Image, colour: str) -> Image:
    """Composite a cutout of `source` on a plain colour.

    An RGB picture keeps its bit depth. Other data has no sample values that mean "white", so it
    becomes an 8-bit picture, with the contrast that the whole source is displayed in.
    """
    if cut.bands != 3 or cut.dtype.kind != "u":
        cut = as_overlay(cut, display_pixels(cut, display_range(source)), "tif")
    samples, white = cut.samples, white_level(cut.dtype)
    behind = np.array(PIL.ImageColor.getrgb(colour)) * (white / 255)
    pixels = np.empty((cut.height, cut.width, 3), samples.dtype)
    for rows in row_bands(samples.shape):
        opacity = samples[rows, :, 3:] / white if cut.alpha else 1.0
        blended = samples[rows, :, :3] * opacity + behind * (1 - opacity)
        pixels[rows] = cast_samples(blended, samples.dtype)
    return Image(pixels, metadata=cut.metadata)


def make_matte(image: Image, mask: Array, hints: Hints, crop: bool) -> Image:
    """Return the image with an alpha channel that is a soft-edged version of the H×W `mask`.

    The alpha obeys the box and points in `hints`, which must already be checked against the image.
    With `crop`, the result is trimmed to its visible pixels.
    """
    image = _in_colour(image)
    mask = hints.imposed(mask.copy() if image.valid is None else mask & image.valid, True)
    pixels = np.zeros((image.height, image.width, image.bands + 1), image.samples.dtype)
    if mask.any():
        radius = max(round(_SOFTNESS * math.sqrt(np.count_nonzero(mask))), _MIN_RADIUS)
        window = Crop(bounding_box(mask)).padded(4 * radius, mask.shape)
        hints = window.hints(hints, window.size)
        _paint(image, window, mask[window.slices], hints, radius, pixels[window.slices])
    metadata = replace(image.metadata, indices=b"", colour_table=())
    if crop:
        if not pixels[..., -1].any():
            raise InputError("the mask is empty, so `crop` would leave nothing")
        visible = Crop(bounding_box(pixels[..., -1]))
        shift = Transform(1, 0, visible.box[0], 0, 1, visible.box[1])
        pixels = pixels[visible.slices].copy()
        metadata = replace(metadata, geotags=rearranged(metadata.geotags, shift))
    return Image(pixels, alpha=True, metadata=metadata)


def _in_colour(image: Image) -> Image:
    """Convert a grey picture to RGB, because more programs accept RGBA than grey with alpha.

    Images that hold measurements, such as floats or those with a pixel size, keep their single
    band.
    """
    if image.pixels.dtype == bool:
        image = replace(image, pixels=image.pixels * np.uint8(255))
    if image.bands == 1 and image.samples.dtype.kind == "u" and not image.metadata.pixel_size:
        image = to_srgb(image)
        return image.take_bands([0, 0, 0]) if image.bands == 1 else image
    return image


def _paint(image: Image, window: Crop, mask: Array, hints: Hints, radius: int, out: Array) -> None:
    """Write the window's colours and alpha to `out`. Pixels far from the object are left at 0."""
    samples, dtype = image.samples[window.slices], image.samples.dtype
    colours, full = samples[..., : image.bands], dtype.type(_opaque(dtype))
    valid = None if image.valid is None else image.valid[window.slices]
    black, white = display_range(image)
    band = estimate_alpha(colours, white - black, mask, radius, valid)
    for channel in range(image.bands):  # This is several times as fast as one copy of all bands.
        np.copyto(out[..., channel], colours[..., channel], where=mask)
    out[..., -1] = mask * (samples[..., -1] if image.alpha else full)
    y, x = np.divmod(band.positions, mask.shape[1])
    opacity = samples[y, x, -1] if image.alpha else float(full)
    soft = band.alpha < 1
    out[y, x, :-1] = np.where(soft[:, np.newaxis], cast_samples(band.colours, dtype), colours[y, x])
    out[y, x, -1] = np.where(soft, cast_samples(band.alpha * opacity, dtype), opacity)
    hints.imposed(out[..., -1], values_at(samples[..., -1], hints.keep) if image.alpha else full)
    out[*hints.keep.T[::-1], :-1] = values_at(colours, hints.keep)


def _opaque(dtype: np.dtype) -> int:
    """Return the alpha value that means fully opaque in this sample type."""
    return np.iinfo(dtype).max if dtype.kind in "ui" else int(white_level(dtype))


def estimate_alpha(
    samples: Array, span: float, mask: Array, radius: int, valid: Array | None = None
) -> EdgeBand:
    """Estimate alpha and the object's colour for the pixels within `radius` of the mask's outline.

    `span` is the range of values of the H×W×C `samples`. Pixels that are not `valid` are ignored.
    """
    depths, sides = _coverage(mask, radius), mask.astype(np.uint8)
    if valid is not None:  # A border with invalid pixels is not part of the outline.
        depths = depths * np.float32(255) / np.maximum(_coverage(valid, radius), 1)
        depths = np.rint(depths).astype(np.uint8)
        sides[~valid] = _INVALID
    positions = np.flatnonzero((depths > 0) & (depths < 255) & (sides != _INVALID))
    offsets = np.vstack([[0, 0], sunflower_offsets(_SAMPLES, _REACH * radius + 1)])
    levels = np.linspace(0, 1, 256)
    inputs = _MattingInputs(
        frozen(samples),
        frozen(sides),
        frozen(depths),
        offsets,
        1 / (1 + np.vecdot(offsets, offsets) / radius**2) ** 2,
        (np.stack([1 - levels, levels]) + 0.01) ** _PURITY,
        _MASK_VARIANCE * (1 - np.abs(2 * levels - 1)) ** _MASK_VARIANCE_POWER,
        (_NOISE * span) ** 2,
    )
    alpha = np.empty(len(positions), np.float32)
    colours = np.empty((len(positions), samples.shape[2]), np.float32)
    parts = spans(len(positions), _PIXELS_AT_ONCE)
    parallel_map(
        lambda part: _estimate_alpha(inputs, positions[part], alpha[part], colours[part]), parts
    )
    return EdgeBand(positions, alpha, colours)


def _coverage(mask: Array, radius: int) -> Array:
    """Return the mask's share, out of 255, of the square of this radius around each pixel."""
    picture = PIL.Image.fromarray(mask * np.uint8(255))
    return np.asarray(picture.filter(PIL.ImageFilter.BoxBlur(radius)))


@kernel(allocates=True, fastmath=True)
def _estimate_alpha(inputs: _MattingInputs, positions: Array, alpha: Array, colours: Array) -> None:
    """Fill in `alpha` and the object's `colours` for the pixels at these flat positions."""
    _, width, channels = inputs.samples.shape
    differences, moments = np.empty((2, channels)), np.empty((2, 2))
    for index in range(len(positions)):
        y, x = positions[index] // width, positions[index] % width
        _sample_sides(inputs, y, x, differences, moments)
        share = _smoothed_side(inputs.sides, y, x)
        if min(moments[_BACKGROUND, 0], moments[_OBJECT, 0]) > 0:
            share = _posterior_alpha(
                differences,
                moments,
                inputs.noise,
                share,
                inputs.mask_variances[inputs.depths[y, x]],
            )
        share = min(max((share - _SLACK) / (1 - 2 * _SLACK), 0.0), 1.0)
        alpha[index] = share
        for channel in range(channels):
            near, behind = differences[_OBJECT, channel], differences[_BACKGROUND, channel]
            # In a nearly opaque pixel, the residual of the mix is the object's own detail.
            residual = -(share * near + (1 - share) * behind)
            colours[index, channel] = inputs.samples[y, x, channel] + near + share**3 * residual


@kernel(inline=True, fastmath=True)
def _sample_sides(
    inputs: _MattingInputs, y: int, x: int, differences: Array, moments: Array
) -> None:
    """Sample the colours of the background and of the object around one pixel.

    For each side, `differences` gets its mean colour minus the pixel's, and `moments` gets its
    total weight and its variance.
    """
    height, width, channels = inputs.samples.shape
    for side in range(2):
        moments[side, 0] = moments[side, 1] = 0
        for channel in range(channels):
            differences[side, channel] = 0
    for sample in range(len(inputs.offsets)):
        v = np.uint32(min(max(y + inputs.offsets[sample, 0], 0), height - 1))
        u = np.uint32(min(max(x + inputs.offsets[sample, 1], 0), width - 1))
        side = signed(inputs.sides[v, u])
        if side != _INVALID:
            weight, square = inputs.nearness[sample] * inputs.purity[side, inputs.depths[v, u]], 0.0
            for channel in range(channels):
                difference = (
                    np.float64(inputs.samples[v, u, channel]) - inputs.samples[y, x, channel]
                )
                differences[side, channel] += weight * difference
                square += difference * difference
            moments[side, 0] += weight
            moments[side, 1] += weight * square
    for side in range(2):
        total = moments[side, 0]
        if total > 0:
            moments[side, 1] /= total
            for channel in range(channels):
                differences[side, channel] /= total
                moments[side, 1] -= differences[side, channel] ** 2


@kernel(inline=True, fastmath=True)
def _posterior_alpha(
    differences: Array, moments: Array, noise: float, prior: float, prior_variance: float
) -> float:
    """Average the alpha that the colours suggest and the mask's `prior`, by inverse variance."""
    contrast, along, away = noise, 0.0, 0.0
    for channel in range(differences.shape[1]):
        behind = differences[_BACKGROUND, channel]
        step = differences[_OBJECT, channel] - behind
        contrast, along, away = contrast + step**2, along - step * behind, away + behind**2
    share = min(max(along / contrast, 0.0), 1.0)
    misfit = max(away - along**2 / contrast, 0.0)
    scatter = share**2 * moments[_OBJECT, 1] + (1 - share) ** 2 * moments[_BACKGROUND, 1]
    variance = (scatter + misfit + noise) / contrast
    return float((share * prior_variance + prior * variance) / (prior_variance + variance))


@kernel(inline=True)
def _smoothed_side(sides: Array, y: int, x: int) -> float:
    """Return the object's share of the 3×3 square around a pixel, weighted towards the centre."""
    inside = total = 0
    for v in range(max(y - 1, 0), min(y + 2, sides.shape[0])):
        for u in range(max(x - 1, 0), min(x + 2, sides.shape[1])):
            weight = (1 + 3 * (v == y)) * (1 + 3 * (u == x)) * (sides[v, u] != _INVALID)
            inside += weight * (sides[v, u] == _OBJECT)
            total += weight
    return inside / total
