"""Colours look the same in every output, or a notice says what was dropped."""

import io
import struct

import imagecodecs
import numpy as np
import PIL.Image
import pytest
from PIL import ImageCms

from imgseg import Image, read_image
from imgseg.core.metadata import Metadata
from imgseg.io.colour import to_srgb
from imgseg.io.derived import as_overlay, for_palette
from imgseg.io.write import encode_image
from imgseg.runtime.notices import collect_notices
from tests.helpers import png_chunk, swapped_profile

ORANGE = np.full((16, 16, 3), (200, 100, 50), np.uint8)
# Each says what ORANGE means, and has the sRGB colour that follows by CSS Color 4's formulas.
CHUNKS = {
    "linear": (png_chunk(b"gAMA", struct.pack(">I", 100000)), (229, 168, 122)),
    "display p3": (png_chunk(b"cICP", bytes([12, 13, 0, 1])), (215, 93, 31)),
    "p3 by cHRM": (
        png_chunk(
            b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
        ),
        (215, 93, 31),
    ),
    "srgb": (png_chunk(b"gAMA", struct.pack(">I", 45455)), (200, 100, 50)),
}


def png_with(chunks):
    plain = imagecodecs.png_encode(ORANGE)
    return plain[:33] + chunks + plain[33:]


def managed(data):
    """The first pixel, as a viewer that honours ICC profiles shows it."""
    picture = PIL.Image.open(io.BytesIO(data))
    if profile := picture.info.get("icc_profile"):
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
    return picture.convert("RGB").getpixel((0, 0))


@pytest.mark.parametrize("kind", CHUNKS)
def test_pngs_colour_chunks_become_a_profile_or_are_applied(kind):
    chunk, wanted = CHUNKS[kind]
    image = read_image(png_with(chunk))
    assert chunk in encode_image(image, "png")
    assert for_palette(image, "gif").pixels[0, 0].tolist() == pytest.approx(wanted, abs=1)
    assert (for_palette(image, "webp").metadata.icc_profile is None) == (kind == "srgb")
    for file_format in ("tif", "webp", "jpg"):
        assert managed(encode_image(image, file_format)) == pytest.approx(wanted, abs=3)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_a_profile_is_applied_at_any_depth(dtype, white):
    pixels = (ORANGE * (white / 255)).astype(dtype)
    converted = to_srgb(Image(pixels, metadata=Metadata(swapped_profile())))
    assert (converted.pixels.dtype, converted.metadata.icc_profile) == (dtype, None)
    assert converted.pixels[0, 0] / white * 255 == pytest.approx([50, 100, 200], abs=0.6)


@pytest.mark.parametrize("step", [np.uint8(1), np.uint16(257)])
def test_a_grey_profile_is_applied_where_the_output_is_rgb(step):
    linear = imagecodecs.cms_profile("gray", whitepoint=[0.3127, 0.329, 1], gamma=1.0)
    image = Image(ORANGE[..., 1] * step, metadata=Metadata(linear))
    assert for_palette(image, "png").pixels[0, 0] / step == pytest.approx([168] * 3, abs=1)
    overlay = as_overlay(image, ORANGE[..., [1, 1, 1]], "png")
    assert managed(encode_image(overlay, "png")) == pytest.approx([168] * 3, abs=1)


def test_hdr_stays_in_png_and_its_loss_is_told_elsewhere():
    chunks = [png_chunk(b"cICP", bytes([9, 16, 0, 1])), png_chunk(b"mDCV", bytes(24))]
    chunks.append(png_chunk(b"cLLI", bytes(8)))
    image = read_image(png_with(b"".join(chunks)))
    with collect_notices() as notices:
        assert all(chunk in encode_image(for_palette(image, "png"), "png") for chunk in chunks)
        assert notices == []
        encode_image(image, "tif")
        for_palette(image, "webp")
        for_palette(image, "gif")
    assert ["HDR" in text for text in notices] == [True] * 3


def test_an_avif_in_display_p3_keeps_its_colours():
    plain = imagecodecs.avif_encode(ORANGE, 100)
    assert read_image(plain).metadata == Metadata()
    at = plain.index(b"colrnclx") + 8
    image = read_image(plain[:at] + struct.pack(">HH", 12, 13) + plain[at + 4 :])
    for file_format in ("png", "tif"):
        assert managed(encode_image(image, file_format)) == pytest.approx((215, 93, 31), abs=3)
