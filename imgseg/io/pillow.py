"""The formats that Pillow decodes, and Pillow images that callers pass in."""

import threading
from importlib.util import find_spec
from typing import BinaryIO

import numpy as np
import PIL.Image

from imgseg.io.image import Image, Metadata
from imgseg.io.limits import Request
from imgseg.io.orientation import ORIENTATION_TAG, upright
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

# A fixed list, because some of Pillow's other plugins start outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF")
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_AVIF_HEADER_BYTES, _AV1_HIGH_DEPTH = 1 << 16, 0x40
_opening = threading.Lock()


def decode_with_pillow(file: BinaryIO, request: Request, indices: bool, heif: bool) -> Image:
    """Decode one frame. With `indices`, a palette image gives its indices, not its colours."""
    with _open(file, _heif_formats() if heif else _FORMATS) as picture:
        request.check_size(*picture.size)
        # The further frames of a phone's MPO are previews and depth maps, not an animation.
        still = picture.format == "MPO" and request.frame is None
        frame = 0 if still else request.pick_frame(getattr(picture, "n_frames", 1))
        if frame:
            picture.seek(frame)
        if _loses_depth(picture, file):
            notice(f"this {picture.format} is read at 8 bits; PNG or TIFF keeps the full precision")
        if indices and picture.mode in ("P", "1"):
            stored = Image(np.asarray(picture).astype(np.uint8))
            return upright(stored, picture.getexif().get(ORIENTATION_TAG))
        return from_pillow(picture)


def from_pillow(picture: PIL.Image.Image) -> Image:
    """The upright samples of a Pillow image, which is left unchanged."""
    plain = picture
    if picture.mode == "1":
        plain = picture.convert("L")
    elif picture.mode in ("L", "RGB") and picture.has_transparency_data:
        plain = picture.convert(picture.mode + "A")
    elif picture.mode not in _PLAIN_MODES:
        plain = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    pixels = np.asarray(plain)
    if picture.format == "PPM" and picture.mode == "I":
        pixels = pixels.astype(np.uint16)
    dpi = tuple(map(float, picture.info.get("dpi", (0, 0))))
    metadata = Metadata(
        icc_profile=picture.info.get("icc_profile") or None,
        dpi=(dpi[0], dpi[1]) if dpi[0] > 0 and dpi[1] > 0 else None,
    )
    image = Image(pixels, plain.mode.endswith("A"), cmyk=plain.mode == "CMYK", metadata=metadata)
    return upright(image, picture.getexif().get(ORIENTATION_TAG))


def _loses_depth(picture: PIL.Image.Image, file: BinaryIO) -> bool:
    if picture.format == "PPM" and picture.mode == "RGB":
        arguments = picture.tile[0].args  # type: ignore[attr-defined]
        return isinstance(arguments, tuple) and arguments[-1] > 255
    if picture.format == "AVIF":  # Pillow does not say, but the codec's configuration box does.
        file.seek(0)
        _, _, configuration = file.read(_AVIF_HEADER_BYTES).partition(b"av1C")
        return bool(int.from_bytes(configuration[2:3]) & _AV1_HIGH_DEPTH)
    return bool(picture.info.get("bit_depth", 8) > 8)


def _open(file: BinaryIO, formats: tuple[str, ...]) -> PIL.Image.Image:
    # Our own pixel limit replaces Pillow's, which is a global: lift it for the header alone.
    with _opening:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            return PIL.Image.open(file, formats=formats)
        except PIL.UnidentifiedImageError:
            raise InputError(
                "not an image that imgseg reads; use PNG, JPEG, TIFF, WebP, AVIF, GIF, BMP, "
                "PPM or .npy"
            ) from None
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit


def _heif_formats() -> tuple[str, ...]:
    if find_spec("pillow_heif") is None:
        raise InputError("HEIC needs an optional package: pip install pillow-heif")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)
