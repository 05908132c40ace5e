"""The formats that Pillow decodes whole, and Pillow images that callers pass in.

Files are opened by their plug-in's class. `PIL.Image.open` would apply Pillow's own pixel limit,
which is a global that cannot be lifted for one thread.
"""

import io
from typing import BinaryIO

import numpy as np
import PIL.Image
from PIL import JpegImagePlugin

from imgseg.core.image import Decoded, Image, Metadata
from imgseg.io.colour import mask_as_alpha
from imgseg.io.formats import Fact, Format
from imgseg.io.indexed import save_with_pillow
from imgseg.io.limits import Request
from imgseg.io.orientation import ORIENTATION_TAG
from imgseg.io.profiles import profile_of
from imgseg.runtime.errors import InputError
from imgseg.runtime.options import late

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_JPEG_QUALITY = 92


def decode_picture(picture: PIL.Image.Image, request: Request) -> Decoded:
    """One frame of a file that has just been opened."""
    request.check_size(*picture.size)
    # The further frames of a phone's MPO are previews and depth maps, not an animation.
    still = picture.format == "MPO" and request.frame is None
    if frame := 0 if still else request.pick_frame(getattr(picture, "n_frames", 1)):
        picture.seek(frame)
        request.check_size(*picture.size)
    if request.numbers and picture.mode in ("P", "1"):
        numbers = Image(np.asarray(picture).astype(np.uint8))
        return Decoded(numbers, picture.getexif().get(ORIENTATION_TAG))
    return from_pillow(picture)


def from_pillow(picture: PIL.Image.Image) -> Decoded:
    """The samples of a Pillow image, which is left unchanged."""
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
    return Decoded(image, picture.getexif().get(ORIENTATION_TAG))


def _decode_jpeg(file: BinaryIO, request: Request) -> Decoded:
    return decode_picture(JpegImagePlugin.jpeg_factory(file), request)


def _decode_webp(file: BinaryIO, request: Request) -> Decoded:
    from PIL.WebPImagePlugin import WebPImageFile

    from imgseg.io import webp_clips

    data = file.read()
    try:
        if webp_clips.is_animated(data):
            return webp_clips.decode_frame(data, request)
        return decode_picture(WebPImageFile(io.BytesIO(data)), request)
    except PIL.Image.DecompressionBombError:  # Pillow 13 checks this even in the plug-in.
        raise InputError("too large for Pillow's WebP decoder, whatever `max_pixels` is") from None


def _decode_bmp(file: BinaryIO, request: Request) -> Decoded:
    from PIL.BmpImagePlugin import BmpImageFile

    return decode_picture(BmpImageFile(file), request)


def _is_8_bit_picture(image: Image) -> bool:
    return image.samples.dtype == np.uint8 and image.bands in (1, 3)


def _encode_jpeg(image: Image) -> bytes:
    colour = image.samples[..., 0] if image.bands == 1 else image.samples[..., :3]
    profile, dpi = profile_of(image.metadata, image.bands), image.metadata.dpi or (0, 0)
    picture = PIL.Image.fromarray(colour)
    options = {"dpi": dpi} if max(dpi) <= 65535 else {}
    return save_with_pillow(
        picture, "jpg", quality=_JPEG_QUALITY, subsampling=0, icc_profile=profile, **options
    )


def _encode_webp(image: Image) -> bytes:
    samples = mask_as_alpha(image).samples
    picture = PIL.Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    profile = profile_of(image.metadata, 3)
    return save_with_pillow(picture, "webp", lossless=True, exact=True, icc_profile=profile)


FORMATS = (
    Format(
        "JPEG",
        ("jpg", "jpeg", "jfif", "mpo"),
        b"\xff\xd8\xff",
        _decode_jpeg,
        encode=_encode_jpeg,
        holds_samples=_is_8_bit_picture,
        holds=frozenset([Fact.COLOUR_PROFILE]),
    ),
    Format(
        "WebP",
        ("webp",),
        b"RIFF....WEBP",
        _decode_webp,
        encode=_encode_webp,
        holds_samples=_is_8_bit_picture,
        holds=frozenset([Fact.COLOUR_PROFILE, Fact.TRANSPARENCY]),
        read_clip=late("imgseg.io.webp_clips:read_clip"),
        write_clip=late("imgseg.io.webp_clips:write_clip"),
    ),
    Format("BMP", ("bmp",), b"BM", _decode_bmp),
)
