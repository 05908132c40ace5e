"""An `Image` to the bytes of a lossless file."""

from imgseg.io.image import Image
from imgseg.io.npy import encode_npy
from imgseg.io.png import encode_png, png_holds
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def natural_format(image: Image) -> str:
    """PNG, unless that would lose samples, nodata or georeferencing."""
    return "png" if png_holds(image) and not _is_geographic(image) else "tif"


def encode_image(image: Image, file_format: str) -> bytes:
    if file_format == "tif":
        from imgseg.io.tiff import encode_tiff

        return encode_tiff(image)
    if _is_geographic(image):
        notice(f".{file_format} holds no georeferencing or nodata value; .tif keeps them")
    if file_format == "npy":
        return encode_npy(image.pixels)
    if not png_holds(image):
        kind = "CMYK" if image.cmyk else f"{image.bands}-band {image.samples.dtype}"
        raise OutputError(f"PNG cannot hold {kind}; use .tif, or --format tif")
    return encode_png(image)


def _is_geographic(image: Image) -> bool:
    return image.nodata is not None or bool(image.metadata.geotags)
