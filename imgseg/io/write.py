"""Writing an image or a stack to a file, with a notice of any metadata that the format drops."""

from collections.abc import Collection
from pathlib import Path

from imgseg.core.image import Image, ImageLike
from imgseg.core.stack import Stack
from imgseg.io.colour import as_indices, is_hdr, look_up_colours, profile_of, to_srgb
from imgseg.io.files import PathLike, write_files
from imgseg.io.formats import FORMATS, Capability, format_of
from imgseg.io.png.writing import can_index, png_holds
from imgseg.io.read import as_whole
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def write_image(path: PathLike, image: ImageLike) -> None:
    """Write an image with its metadata. A notice names whatever the format cannot hold.

    Parameters
    ----------
    path : path
        The extension picks the format. `.tif` and `.qtd` keep the georeferencing, pixel size, scale
        and nodata, and `.tif` holds samples of any type. Every format but `.jpg` is lossless. The
        others are `.png`, `.webp` and `.npy`. A stack needs `.tif`, `.qtd` or `.npy`.
    image : path, Image, Stack, Pillow image or array
        To give an array the metadata of an image, wrap it: `Image(array, metadata=image.metadata)`.

    Examples
    --------
    >>> import numpy as np, tempfile, imgseg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_image(f"{folder}/dem.tif", Image(np.array([[2.5, -1]]), nodata=-1))
    ...     imgseg.read_image(f"{folder}/dem.tif").valid
    array([[ True, False]])
    """
    target = Path(path)
    picture = as_whole(image)
    write_files({target: encode_image(picture, format_of(target))})


def natural_format(image: Image) -> str:
    """Choose the default format for an image: PNG, unless it needs TIFF to be stored whole."""
    fits = png_holds(image) and set(_capabilities_needed(image)) <= _capabilities_for(image, "png")
    return "png" if fits and not (image.metadata.channel_pages and image.bands > 1) else "tif"


def encode_image(image: Image | Stack, file_format: str) -> bytes:
    """Encode an image or a stack as a file, with a notice of any metadata that is dropped."""
    if isinstance(image, Stack):
        return _encode_stack(image, file_format)
    row = FORMATS.get(file_format)
    if row is None or row.encode is None:
        names = ", ".join(f".{name}" for name, row in FORMATS.items() if row.encode)
        raise OutputError(f"an image cannot be written as .{file_format}; use {names}")
    if file_format in ("jpg", "webp"):  # These formats are for viewing, so classes become colours.
        image = look_up_colours(image)
    elif Capability.COLOUR_TABLE in row.holds and image.mask is None:
        image = as_indices(image)
    if file_format == "webp" and image.bands == 1:  # WebP stores grey as RGB.
        image = to_srgb(image)
    if not row.holds_samples(image):
        kind = "CMYK" if image.cmyk else f"{image.bands}-band {image.samples.dtype}"
        raise OutputError(f"{row.title} cannot hold {kind}; use .tif")
    announce_dropped(image, file_format, _capabilities_for(image, file_format))
    return row.encode(image)


def _encode_stack(stack: Stack, file_format: str) -> bytes:
    row = FORMATS.get(file_format)
    if row is None or row.encode_stack is None:
        raise OutputError(f"a stack cannot be written as .{file_format}; use .tif, or one frame")
    announce_dropped(stack.frames[0], file_format, row.holds)
    return row.encode_stack(stack)


def _capabilities_for(image: Image, file_format: str) -> frozenset[Capability]:
    """Return the kinds of metadata that a format can hold for this particular image."""
    holds = FORMATS[file_format].holds
    unindexed = file_format == "png" and not can_index(image)
    return holds - {Capability.COLOUR_TABLE} if unindexed else holds


def announce_dropped(
    image: Image, file_format: str, holds: Collection[Capability], alternative: str = "tif"
) -> None:
    """Tell the user which of an image's metadata is lost, if the format keeps only `holds`.

    `alternative` is the format that the notice recommends instead.
    """
    if dropped := [each for each in _capabilities_needed(image) if each not in holds]:
        alternative = "png" if Capability.HDR in dropped else alternative
        notice(
            f"dropped from this .{file_format}, but kept by .{alternative}: {', '.join(dropped)}"
        )


def _capabilities_needed(image: Image) -> list[Capability]:
    """List the kinds of metadata that an image has, and that a format would need to hold."""
    metadata = image.metadata
    carried = {
        Capability.GEOREFERENCING: metadata.geotags,
        Capability.NODATA: image.nodata is not None,
        Capability.PIXEL_SIZE: metadata.calibration,
        Capability.SCALE: metadata.scales or metadata.offsets or metadata.units,
        Capability.BAND_NAMES: metadata.band_names,
        Capability.COLOUR_TABLE: metadata.colour_table,
        Capability.TRANSPARENCY: image.alpha or image.mask is not None,
        Capability.COLOUR_PROFILE: profile_of(metadata, image.bands),
        Capability.HDR: is_hdr(metadata),
    }
    return [capability for capability, present in carried.items() if present]
