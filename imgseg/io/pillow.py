"""Pillow images, and the formats that Pillow decodes whole: JPEG, BMP, Netpbm, AVIF and HEIC.

Files are opened with the class of their plug-in. `PIL.Image.open` would apply Pillow's own pixel
limit, which is a global setting that cannot be lifted for one thread.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from importlib.util import find_spec
from typing import BinaryIO

import numpy as np
import PIL.Image
from PIL import JpegImagePlugin
from PIL.PpmImagePlugin import PpmImageFile

from imgseg.core.animation import WEBP_PROFILE, Animation, Frame, rgba_frame
from imgseg.core.image import Decoded, Image
from imgseg.core.metadata import Chunk, Metadata
from imgseg.io.colour import cast_samples, is_hdr, profile_of, white_level
from imgseg.io.decoding import ReadOptions
from imgseg.io.orientation import pillow_orientation, upright_animation
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_JPEG_QUALITY = 92

_LONGEST_SIDE = {"webp": 16383, "jpg": 65500}  # In pixels.

_HEADER_BYTES = 1 << 16  # How much of a file is searched for fields that Pillow does not report.
_AV1_HIGH_DEPTH = 0x40
_UNSPECIFIED, _SRGB_CODES = 2, (1, 13)  # Codes for primaries and curve in ITU-T H.273.


def decode_picture(picture: PIL.Image.Image, options: ReadOptions) -> Decoded:
    """Decode the requested frame of a file that Pillow has just opened."""
    options.check_size(*picture.size)
    # The further frames of a phone's MPO are previews and depth maps, not an animation.
    is_photo = picture.format == "MPO" and options.frame is None
    frame = 0 if is_photo else options.pick_frame(getattr(picture, "n_frames", 1))
    if frame:
        picture.seek(frame)
        options.check_size(*picture.size)
    if options.numbers and picture.mode in ("P", "1"):
        numbers = Image(np.asarray(picture).astype(np.uint8))
        return Decoded(numbers, pillow_orientation(picture))
    return from_pillow(picture)


def from_pillow(picture: PIL.Image.Image) -> Decoded:
    """Convert a Pillow image to an `Image` and its orientation, without modifying it."""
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
    return Decoded(image, pillow_orientation(picture))


def gif_plays(repeats: int | None) -> int:
    """Convert a GIF's loop count to a number of plays, where 0 means for ever.

    GIF counts the repeats after the first play, and a file without a count plays once.
    """
    return 1 if repeats is None else repeats and repeats + 1


def pillow_animation(picture: PIL.Image.Image, min_frames: int = 2) -> Animation | None:
    """Return an open Pillow image as an upright animation.

    The result is None unless it is a PNG, GIF or WebP with at least `min_frames` frames.
    """
    file_format = (picture.format or "").lower()
    hidden = int(bool(picture.info.get("default_image")))
    count = getattr(picture, "n_frames", 1) - hidden
    if file_format not in ("png", "gif", "webp") or count < min_frames:
        return None

    def iter_frames() -> Iterator[Frame]:
        try:
            for number in range(hidden, hidden + count):
                picture.seek(number)
                pixels = np.asarray(picture.convert("RGBA"))
                milliseconds = Fraction(picture.info.get("duration") or 0)
                yield rgba_frame(pixels, (milliseconds / 1000).limit_denominator(65535))
        finally:
            picture.seek(0)

    loop = picture.info.get("loop")
    plays = gif_plays(loop) if file_format == "gif" else loop or 0
    animation = Animation(file_format, *picture.size, count, plays, iter_frames)
    if profile := picture.info.get("icc_profile"):
        if file_format == "webp":
            animation = replace(animation, ancillary=[Chunk(WEBP_PROFILE, profile)])
        else:
            animation = replace(animation, metadata=Metadata(profile))
    return upright_animation(animation, pillow_orientation(picture))


def save_with_pillow(picture: PIL.Image.Image, file_format: str, **options: object) -> bytes:
    """Encode a Pillow image as "jpg" or "webp", refusing one that is too large for the format."""
    if max(picture.size) > _LONGEST_SIDE[file_format]:
        raise OutputError(
            f".{file_format} holds at most {_LONGEST_SIDE[file_format]:,} pixels a side; use .png"
        )
    file = io.BytesIO()
    picture.save(file, "jpeg" if file_format == "jpg" else file_format, **options)
    return file.getvalue()


def is_8_bit_picture(image: Image) -> bool:
    """Tell whether an image is 8-bit grey or RGB, which is all that JPEG and WebP can store."""
    return image.samples.dtype == np.uint8 and image.bands in (1, 3)


def decode_jpeg(file: BinaryIO, options: ReadOptions) -> Decoded:
    return decode_picture(JpegImagePlugin.jpeg_factory(file), options)


def encode_jpeg(image: Image) -> bytes:
    """Encode an image as a JPEG of high quality, without chroma subsampling."""
    colour = image.samples[..., 0] if image.bands == 1 else image.samples[..., :3]
    profile, dpi = profile_of(image.metadata, image.bands), image.metadata.dpi or (0, 0)
    picture = PIL.Image.fromarray(colour)
    options = {"dpi": dpi} if max(dpi) <= 65535 else {}
    return save_with_pillow(
        picture, "jpg", quality=_JPEG_QUALITY, subsampling=0, icc_profile=profile, **options
    )


def decode_bmp(file: BinaryIO, options: ReadOptions) -> Decoded:
    from PIL.BmpImagePlugin import BmpImageFile

    return decode_picture(BmpImageFile(file), options)


def decode_netpbm(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode a PBM, PGM or PPM file."""
    words = re.sub(rb"#[^\r\n]*", b" ", file.read(_HEADER_BYTES)).split(maxsplit=4)
    file.seek(0)
    image, _ = decode_picture(PpmImageFile(file), options)
    if words[0] not in (b"P2", b"P3", b"P5", b"P6"):  # The other variants have no maximum value.
        return Decoded(image)
    dtype, maximum = image.samples.dtype, int(words[3])
    if maximum > white_level(dtype):
        notice("this PPM is read at 8 bits; PNG or TIFF keeps the full precision")
    elif options.numbers:  # Undo Pillow's scaling of the maximum value to white.
        numbers = image.pixels * np.float64(maximum / white_level(dtype))
        image = replace(image, pixels=cast_samples(numbers, dtype))
    return Decoded(image)


def decode_avif(file: BinaryIO, options: ReadOptions) -> Decoded:
    from PIL.AvifImagePlugin import AvifImageFile

    header = _peek_header(file)
    # Pillow does not give the depth, but the codec's configuration box does.
    deep = int.from_bytes(header.partition(b"av1C")[2][2:3]) & _AV1_HIGH_DEPTH
    return _decode_heif(AvifImageFile(file), header, bool(deep), options)


def decode_heic(file: BinaryIO, options: ReadOptions) -> Decoded:
    if find_spec("pillow_heif") is None:
        raise InputError("HEIC needs an optional package: pip install pillow-heif")
    from pillow_heif import HeifImageFile, register_heif_opener

    register_heif_opener()  # This lets `read_ancillary_chunks` open the file too.
    header = _peek_header(file)
    picture = HeifImageFile(file)
    return _decode_heif(picture, header, picture.info.get("bit_depth", 8) > 8, options)


def _peek_header(file: BinaryIO) -> bytes:
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    return header


def _decode_heif(
    picture: PIL.Image.Image, header: bytes, deep: bool, options: ReadOptions
) -> Decoded:
    """Decode an AVIF or HEIC image at 8 bits.

    Pillow ignores the container's colour box (nclx), so that is read here as a cICP chunk.
    """
    image, orientation = decode_picture(picture, options)
    if deep:
        notice(f"this {picture.format} is read at 8 bits; PNG or TIFF keeps the full precision")
    box = re.search(b"colrnclx\0(.)\0(.)", header, re.DOTALL)
    if box and not image.metadata.icc_profile:
        stated = zip(box[1] + box[2], _SRGB_CODES, strict=True)
        codes = bytes(usual if code == _UNSPECIFIED else code for code, usual in stated)
        metadata = replace(image.metadata, png_colour=((b"cICP", codes + b"\0\1"),))
        profile = profile_of(metadata, image.bands)  # This serves viewers that ignore cICP.
        if profile or is_hdr(metadata):
            image = replace(image, metadata=replace(metadata, icc_profile=profile))
    return Decoded(image, orientation)
