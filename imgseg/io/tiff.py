"""TIFF in and out, through tifffile: bands, frames, alpha, nodata and georeferencing."""

import io
import math
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from imgseg.io.colour import unpremultiply, white_level
from imgseg.io.image import Image, Metadata
from imgseg.io.limits import Request
from imgseg.io.orientation import ORIENTATION_TAG, upright
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

# Pixel scale, tie points, transformation, key directory and its two parameter lists, RPCs.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NODATA_TAG = 42113
_ICC_TAG = 34675
_BAND_AXES = "CSE"  # tifffile's letters for channel, sample and wavelength.
_INCHES_PER_UNIT: dict[int, float] = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 1 / 2.54}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # Their decoder turns YCbCr into RGB.
_READABLE = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.MASK,
)


def decode_tiff(file: BinaryIO, request: Request, indices: bool) -> Image:
    """Decode one frame. With `indices`, samples stay as stored: no palette, no scaling."""
    with tifffile.TiffFile(file) as tiff:
        stacks = [series for series in tiff.series if not series.keyframe.is_reduced]
        stacks = [series for series in stacks or tiff.series if not series.keyframe.is_mask]
        frames = [(series, at) for series in stacks for at in range(_frame_count(series))]
        series, frame = frames[request.pick_frame(len(frames))]
        page = series.keyframe
        bands = math.prod(_lengths(series, _BAND_AXES))
        request.check_size(page.imagewidth, page.imagelength, bands)
        if page.photometric not in _READABLE and page.compression not in _JPEG:
            name = getattr(page.photometric, "name", page.photometric)
            raise InputError(f"TIFF colour model {name} is not supported; save it as RGB")
        image = _interpret(_read_frame(series, frame, request), page, indices)
        return upright(image, page.tags.valueof(ORIENTATION_TAG))


def _lengths(series: Any, axes: str) -> list[int]:
    return [length for axis, length in zip(series.axes, series.shape, strict=True) if axis in axes]


def _frame_count(series: Any) -> int:
    return int(math.prod(series.shape) // math.prod(_lengths(series, "YX" + _BAND_AXES)))


def _read_frame(series: Any, frame: int, request: Request) -> Array:
    """One frame as H×W×C, reading only the pages that it lies in."""
    page = series.keyframe
    axes, shape = series.get_axes(False), series.get_shape(False)
    paged = len(shape)
    while math.prod(shape[paged:]) < page.size:
        paged -= 1
    framed = [at for at, axis in enumerate(axes) if axis not in "YX" + _BAND_AXES]
    choice = [slice(None)] * len(shape)
    place = np.unravel_index(frame, [shape[at] for at in framed])
    for at, position in zip(framed, place, strict=True):
        choice[at] = slice(position, position + 1)
    if math.prod(shape[:paged]) == len(series):
        wanted = np.arange(len(series)).reshape(shape[:paged])[tuple(choice[:paged])]
        request.check_size(page.imagewidth, page.size // page.imagewidth // page.samplesperpixel)
        pages = [_read_page(series[int(number)]) for number in wanted.flat]
        stack = pages[0] if len(pages) == 1 else np.stack(pages)
        stack = stack.reshape(*wanted.shape, *shape[paged:])[
            (slice(None),) * paged + tuple(choice[paged:])
        ]
    else:  # ImageJ stores a large stack behind a single page.
        request.check_size(page.imagewidth, page.imagelength, series.size // page.size)
        stack = series.asarray().reshape(shape)[tuple(choice)]
    stack = np.moveaxis(stack, (axes.index("Y"), axes.index("X")), (0, 1))
    return np.ascontiguousarray(stack.reshape(*stack.shape[:2], -1))


def _read_page(page: Any) -> Array:
    # tifffile fills what is missing with zeros, which would be a silent misread.
    ends = [] if page is None else np.add(page.dataoffsets, page.databytecounts)
    if not len(ends) or max(ends) > page.parent.filehandle.size:
        raise InputError("the file is truncated; get a complete copy")
    pixels: Array = page.asarray(maxworkers=1)
    return pixels


def _interpret(pixels: Array, page: Any, indices: bool) -> Image:
    extras = list(page.extrasamples)
    opacities = [at for at, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED]
    alpha = bool(opacities) and pixels.shape[2] == page.samplesperpixel > 1
    if alpha:
        at = pixels.shape[2] - len(extras) + opacities[0]
        if at != pixels.shape[2] - 1:
            pixels = np.dstack([np.delete(pixels, at, axis=2), pixels[..., at]])
        if extras[opacities[0]] == EXTRASAMPLE.ASSOCALPHA:
            pixels = unpremultiply(pixels)
    nodata = page.tags.valueof(_NODATA_TAG)
    nodata = float(nodata) if nodata else None
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    # ImageJ gives measurements a palette just for display.
    if not indices and page.photometric == PHOTOMETRIC.PALETTE and not page.parent.is_imagej:
        if nodata is not None and not alpha:
            opacity = np.where(pixels == nodata, 0, 255).astype(np.uint8)
            pixels, alpha, nodata = np.dstack([pixels, opacity]), True, None
        table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        pixels = np.dstack([table.astype(np.uint8)[pixels[..., 0]], pixels[..., 1:]])
    elif not indices:
        pixels = _to_brightness(pixels, page)
    cmyk = page.photometric == PHOTOMETRIC.SEPARATED and pixels.shape[2] - alpha == 4
    return Image(
        pixels[..., 0] if pixels.shape[2] == 1 else pixels, alpha, nodata, cmyk, _metadata(page)
    )


def _to_brightness(pixels: Array, page: Any) -> Array:
    """Shallow samples fill 8 bits, as in PNG, and larger always means brighter."""
    bits = page.bitspersample
    if bits in (1, 2, 4) and pixels.dtype == np.uint8:
        pixels, bits = pixels * np.uint8(255 // (2**bits - 1)), 8
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = 2**bits - 1 if pixels.dtype.kind == "u" else white_level(pixels.dtype)
        pixels[..., 0] = white - pixels[..., 0]
    return pixels


def _metadata(page: Any) -> Metadata:
    dpi = None
    if "XResolution" in page.tags and page.resolutionunit in _INCHES_PER_UNIT:
        across, down = (count / _INCHES_PER_UNIT[page.resolutionunit] for count in page.resolution)
        dpi = (across, down) if across > 0 and down > 0 else None
    geotags = tuple(
        (tag.code, int(tag.dtype), value if isinstance(value, str) else tuple(value))
        for tag in page.tags
        if tag.code in _GEO_TAGS
        for value in [tag.value if isinstance(tag.value, str) else np.ravel(tag.value).tolist()]
    )
    return Metadata(page.tags.valueof(_ICC_TAG), dpi=dpi, geotags=geotags)


def encode_tiff(image: Image) -> bytes:
    """A deflated TIFF of any sample type and band count."""
    metadata = image.metadata
    photometric, colours = "minisblack", 1
    if image.cmyk:
        photometric, colours = "separated", 4
    elif image.bands == 3:
        photometric, colours = "rgb", 3
    tags: list[Any] = [
        (code, kind, 0, value.encode(), True)
        if isinstance(value, str)
        else (code, kind, len(value), value, True)
        for code, kind, value in metadata.geotags
    ]
    if image.nodata is not None:
        tags.append((_NODATA_TAG, "s", 0, f"{image.nodata:.17g}", True))
    extras = [EXTRASAMPLE.UNSPECIFIED] * (image.bands - colours)
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        image.samples if image.channels > 1 else image.samples[..., 0],
        photometric=photometric,
        planarconfig="contig" if image.channels > 1 else None,
        extrasamples=extras + [EXTRASAMPLE.UNASSALPHA] * image.alpha,
        compression="zlib",
        predictor=image.samples.dtype.kind in "ui" and image.samples.itemsize < 8,
        iccprofile=metadata.icc_profile,
        resolution=metadata.dpi,
        extratags=tags,
        metadata=None,
        software=False,
        maxworkers=1,
    )
    return file.getvalue()
