"""File formats by name, for choosing inputs from a folder and the format of an output."""

from pathlib import PurePath

IMAGE_FORMATS = frozenset(
    ["png", "jpg", "tif", "webp", "avif", "heic", "gif", "bmp", "ppm", "pgm", "pbm", "pnm", "npy"]
)
QTD_MAGIC = b"\x89QTD\r\n\x1a\n"
_SPELLINGS = {
    "jpeg": "jpg",
    "jfif": "jpg",
    "mpo": "jpg",
    "tiff": "tif",
    "heif": "heic",
    "apng": "png",
}


def format_of(path: PurePath) -> str:
    """The extension in its usual spelling: "jpg" for photo.JPEG."""
    extension = path.suffix[1:].lower()
    return _SPELLINGS.get(extension, extension)
