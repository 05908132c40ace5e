"""An `Image` to a file, with a notice for whatever the format cannot hold."""

from collections.abc import Collection
from pathlib import Path

from imgseg.core.image import Image, ImageLike
from imgseg.core.stack import Stack
from imgseg.io import png
from imgseg.io.colour import look_up_colours, to_srgb
from imgseg.io.files import PathLike, write_files
from imgseg.io.formats import Fact, format_of, formats
from imgseg.io.indices import as_indices
from imgseg.io.profiles import is_hdr, profile_of
from imgseg.io.read import as_stored
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def write_image(path: PathLike, image: ImageLike) -> None:
    """Write an image with its metadata. A notice names whatever the format cannot hold.

    Parameters
    ----------
    path : path
        The extension picks the format. `.tif` holds any samples, and their place on the map,
        pixel size, scale and nodata. So does `.qtd`. `.png`, `.webp` and `.npy` are exact too,
        and `.jpg` is not. A stack needs `.tif`, `.qtd` or `.npy`.
    image : Image, Stack, Pillow image or array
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
    picture = image if isinstance(image, Stack) else as_stored(image)
    write_files({target: encode_image(picture, format_of(target))})


def natural_format(image: Image) -> str:
    """PNG, unless only TIFF holds the samples and their meaning."""
    fits = png.png_holds(image) and set(facts_of(image)) <= _held(image, "png")
    return "png" if fits and not (image.metadata.channel_pages and image.bands > 1) else "tif"


def encode_image(image: Image | Stack, file_format: str) -> bytes:
    if isinstance(image, Stack):
        return _encode_stack(image, file_format)
    row = formats().get(file_format)
    if row is None or row.encode is None:
        names = ", ".join(f".{name}" for name, row in formats().items() if row.encode)
        raise OutputError(f"an image cannot be written as .{file_format}; use {names}")
    if file_format in ("jpg", "webp"):  # These are for looking at.
        image = look_up_colours(image)
    elif Fact.COLOUR_TABLE in row.holds and image.mask is None:
        image = as_indices(image)
    if file_format == "webp" and image.bands == 1:  # It stores grey as RGB.
        image = to_srgb(image)
    if not row.holds_samples(image):
        kind = "CMYK" if image.cmyk else f"{image.bands}-band {image.samples.dtype}"
        raise OutputError(f"{row.title} cannot hold {kind}; use .tif")
    announce_dropped(image, file_format, _held(image, file_format))
    return row.encode(image)


def _encode_stack(stack: Stack, file_format: str) -> bytes:
    row = formats().get(file_format)
    if row is None or row.encode_stack is None:
        raise OutputError(f"a stack cannot be written as .{file_format}; use .tif, or one frame")
    announce_dropped(stack.frames[0], file_format, row.holds)
    return row.encode_stack(stack)


def _held(image: Image, file_format: str) -> frozenset[Fact]:
    holds = formats()[file_format].holds
    unindexed = file_format == "png" and not png.can_index(image)
    return holds - {Fact.COLOUR_TABLE} if unindexed else holds


def announce_dropped(
    image: Image, file_format: str, holds: Collection[Fact], keeper: str = "tif"
) -> None:
    """`keeper` is the format to choose instead."""
    if dropped := [fact for fact in facts_of(image) if fact not in holds]:
        keeper = "png" if Fact.HDR in dropped else keeper
        notice(f"dropped from this .{file_format}, but kept by .{keeper}: {', '.join(dropped)}")


def facts_of(image: Image) -> list[Fact]:
    """What the image carries besides its samples."""
    metadata = image.metadata
    carried = {
        Fact.GEOREFERENCING: metadata.geotags,
        Fact.NODATA: image.nodata is not None,
        Fact.PIXEL_SIZE: metadata.calibration,
        Fact.SCALE: metadata.scales or metadata.offsets or metadata.units,
        Fact.BAND_NAMES: metadata.band_names,
        Fact.COLOUR_TABLE: metadata.colour_table,
        Fact.TRANSPARENCY: image.alpha or image.mask is not None,
        Fact.COLOUR_PROFILE: profile_of(metadata, image.bands),
        Fact.HDR: is_hdr(metadata),
    }
    return [fact for fact, present in carried.items() if present]
