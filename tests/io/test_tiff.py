"""TIFF from microscopes and editors, and damaged TIFF."""

import io
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL import ImageCms

from imgseg import InputError, decode_qtd, encode_qtd, read_image
from imgseg.io.label_maps import encode_labels
from imgseg.io.write import encode_image, natural_format

STACK = np.arange(3 * 20 * 30, dtype=np.uint16).reshape(3, 20, 30)
NAMES = ["DAPI", "GFP", "β-actin"]
IMAGEJ = {
    "imagej": True,
    "resolution": (1 / 0.325, 1 / 0.5),
    "metadata": {"axes": "CYX", "unit": "micron", "Labels": NAMES},
}
OME = {
    "ome": True,
    "photometric": "minisblack",
    "metadata": {"axes": "CYX", "Channel": {"Name": NAMES}, "PhysicalSizeX": 0.325}
    | {"PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"},
}


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def with_tag(data, name, value):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as opened:
        opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


@pytest.mark.parametrize("options", [IMAGEJ, OME], ids=["imagej", "ome"])
def test_pixel_size_and_channels_pass_through_qtd_and_into_label_maps(options):
    image = read_image(tiff(STACK, **options))
    assert image.metadata.pixel_size == (0.325, pytest.approx(0.5), "µm")
    restored = decode_qtd(encode_qtd(image))
    assert natural_format(restored) == "tif"
    labels = encode_labels(STACK[0].astype(int) * 1000, "tif", image.metadata)
    for data, axes in ((labels, "YX"), (encode_image(restored, "tif"), "CYX")):
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            assert (file.series[0].axes, file.imagej_metadata["unit"]) == (axes, "um")
            assert file.pages[0].resolution == pytest.approx((1 / 0.325, 2))
            pixels, said = file.asarray(), file.imagej_metadata
    assert np.array_equal(pixels, STACK)
    assert said["Labels"] == NAMES
    as_png = PIL.Image.open(io.BytesIO(encode_labels(STACK[0], "png", image.metadata)))
    assert as_png.info["dpi"] == pytest.approx((25400 / 0.325, 25400 / 0.5))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"X": 500, "XUnit": "nm"}, (500, 500, "nm")),
        ({"Y": 500, "YUnit": "nm"}, (500, 500, "nm")),
        ({"X": 500, "XUnit": "nm", "YUnit": "mm"}, (500, 500, "nm")),
        ({"X": 500, "XUnit": "nm", "Y": 0.25}, (500, 250, "nm")),
        ({"X": 2, "XUnit": "nm", "Y": 30, "YUnit": "Å"}, (2, 3, "nm")),
        ({"X": 2, "XUnit": "\N{ANGSTROM SIGN}", "Y": 300, "YUnit": "pm"}, (2, 3, "Å")),
        ({"X": 1, "XUnit": "in", "Y": 50.8, "YUnit": "mm"}, (1, 2, "inch")),
        ({"X": 2, "XUnit": "nm", "Y": 3, "YUnit": "pixel"}, None),
        ({"X": 2, "XUnit": "reference frame"}, None),
    ],
)
def test_ome_sides_are_converted_to_one_unit_that_outputs_keep(sizes, expected):
    fields = {f"PhysicalSize{key}": value for key, value in sizes.items()}
    image = read_image(tiff(STACK[0], ome=True, metadata=fields))
    assert image.metadata.pixel_size == pytest.approx(expected)
    assert read_image(encode_image(image, "tif")).metadata.pixel_size == pytest.approx(expected)


@pytest.mark.parametrize(
    ("unit", "height"), [("\\u00C5", 1e-4), ("Nanometers", 1e-3), ("\\u03BCm", 1), ("mm", 1e3)]
)
def test_imagejs_units_are_converted_however_they_are_spelled(unit, height):
    data = tiff(STACK[0], imagej=True, resolution=(1, 1), metadata={"unit": "um", "yunit": unit})
    assert read_image(data).metadata.pixel_size == pytest.approx((1, height, "µm"))


@pytest.mark.parametrize(("mpp", "side"), [("0.4990", 0.499), ("0,25", 0.25), ("?", None)])
def test_an_aperio_slide_is_found_and_has_its_pixel_size(cli, astronaut, mpp, side):
    head, slide = "Aperio Image Library v12.0.15\r\n", astronaut[:128, :192]
    fields = f"|AppMag = 20|MPP = {mpp}|Left = 25.7"
    options = {"photometric": "rgb", "metadata": None}
    Path("slides").mkdir()
    with tifffile.TiffWriter("slides/a.svs") as file:
        file.write(slide, tile=(64, 64), description=f"{head}192x128{fields}", **options)
        file.write(slide[::8, ::8], description=f"{head}192x128 -> 24x16{fields}", **options)
        file.write(slide[::4, ::4], tile=(64, 64), description=f"{head}-> 48x32", **options)
        file.write(slide[:20, :20], subfiletype=1, description=f"{head}label 20x20", **options)
    assert cli("compress slides --include *.svs -m qtd -d out").status == 0
    image = read_image(next(Path("out").rglob("*.qtd")))
    assert np.array_equal(image, slide)
    assert image.metadata.pixel_size == (side and (side, side, "µm"))
    assert read_image("slides/a.svs", frame=1).metadata.pixel_size is None  # The thumbnail.


def test_a_masked_micrograph_keeps_its_mask_and_its_scale():
    image = read_image(tiff(STACK, **IMAGEJ)).within(STACK[0] > 99)
    again = read_image(encode_image(image, "tif"))
    assert np.array_equal(again, image)
    assert np.array_equal(again.valid, image.valid)
    assert again.metadata.dpi == pytest.approx((25400 / 0.325, 25400 / 0.5))


def test_a_lone_strip_need_not_state_its_length():
    data = with_tag(tiff(STACK[0], metadata=None), "StripByteCounts", 0)
    assert np.array_equal(read_image(data), STACK[0])


def test_imagejs_straight_line_is_a_scale_and_offset():
    image = read_image(tiff(STACK, imagej=True, metadata={"cf": 0, "c0": -1024, "c1": 0.5}))
    for each in (image, read_image(encode_image(image, "tif"))):
        assert (each.metadata.scales, each.metadata.offsets) == ((0.5,) * 3, (-1024,) * 3)


@pytest.mark.parametrize(
    "options",
    [
        IMAGEJ,
        IMAGEJ | {"truncate": True},
        IMAGEJ | {"compression": "zlib"},
        OME,
        OME | {"compression": "zlib"},
        {"photometric": "minisblack", "metadata": None},
        {"photometric": "minisblack", "metadata": {"axes": "CYX"}},
        {"photometric": "minisblack", "metadata": {"axes": "CYX"}, "truncate": True},
    ],
)
def test_a_stack_that_is_cut_anywhere_is_refused_or_whole(options):
    data = tiff(STACK, **options)
    whole = read_image(data, frame=0).pixels
    for length in range(16, len(data), 97):
        try:
            assert np.array_equal(read_image(data[:length], frame=0), whole)
            assert length > len(data) - 200  # Only what no reader needs is gone.
        except InputError as error:
            assert "truncated" in str(error)


@pytest.mark.parametrize("name", ["ImageLength", "ImageWidth"])
@pytest.mark.parametrize(
    "options",
    [
        {"rowsperstrip": 8},
        {"rowsperstrip": 8, "compression": "zlib"},
        {"rowsperstrip": 20, "compression": "lzw"},
        {"tile": (16, 16)},
        {"tile": (16, 16), "compression": "zlib"},
    ],
)
@pytest.mark.parametrize("more", [13, 3000])
def test_pixels_are_never_invented(name, options, more):
    size = {"ImageLength": 20, "ImageWidth": 30}[name] + more
    data = with_tag(tiff(STACK[0], metadata=None, **options) + bytes(500_000), name, size)
    with pytest.raises(InputError, match="damaged"):
        read_image(data)


def test_too_many_frames_are_refused_from_the_header():
    plane = np.zeros((8, 8), np.uint8)
    ome = tiff(plane, ome=True)
    xml = tifffile.tiffcomment(io.BytesIO(ome)).replace('SizeT="1"', 'SizeT="1000000000"')
    for text in ('{"shape": [1000000000, 8, 8]}', "ImageJ=1.53\nframes=1000000000\n", xml):
        with pytest.raises(InputError, match="limit of 100,000"):
            read_image(tiff(plane, description=text, metadata=None), frame=0)


def test_a_thumbnail_is_no_frame(photo):
    for description in (None, "Aperio Image Library v10\n95x78 |MPP = 0.5"):
        file = io.BytesIO()
        with tifffile.TiffWriter(file) as writer:
            writer.write(photo, tile=(16, 16), description=description, metadata=None)
            writer.write(photo[::4, ::4], description=description, metadata=None)
        assert np.array_equal(read_image(file.getvalue()), photo)


def ome_of(*images):
    """Each image is the files that hold its channels. This file is "a"."""
    xml = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:a">'
    for files in images:
        xml += '<Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="30" SizeY="20" '
        xml += f'SizeC="{len(files)}" SizeZ="1" SizeT="1" PhysicalSizeX="{ord(files[0])}">'
        for channel, name in enumerate(files):
            xml += f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="1">'
            xml += f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        xml += "</Pixels></Image>"
    return tiff(STACK[0], description=f'<?xml version="1.0"?>{xml}</OME>', metadata=None)


def test_ome_in_several_files_is_read_if_this_one_has_a_whole_image():
    image = read_image(ome_of("b", "a", "c"))
    assert np.array_equal(image, STACK[0])
    assert image.metadata.pixel_size.width == ord("a")
    with pytest.raises(InputError, match="several files"):
        read_image(ome_of("ab"))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "i4"])
def test_white_is_zero_turns_the_whole_range_over(dtype):
    limits = np.iinfo(dtype)
    data = tiff(np.array([[limits.min, limits.max]], dtype), photometric="miniswhite")
    assert read_image(data).pixels.tolist() == [[limits.max, limits.min]]


@pytest.mark.parametrize("photometric", ["cielab", "icclab"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_lab_has_the_colours_that_littlecms_gives(photometric, dtype, photo):
    srgb, lab = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    picture = ImageCms.profileToProfile(PIL.Image.fromarray(photo), srgb, lab, outputMode="LAB")
    wanted = np.asarray(ImageCms.profileToProfile(picture, lab, srgb, outputMode="RGB"))
    samples = np.frombuffer(picture.tobytes(), "u1").reshape(photo.shape).astype(dtype)
    if photometric == "icclab":
        samples[..., 1:] ^= 128
    if dtype == "u2":
        samples *= np.uint16([257 if photometric == "cielab" else 256, 256, 256])
    found = read_image(tiff(samples, photometric=photometric)).pixels / (
        257 if dtype == "u2" else 1
    )
    assert np.abs(found - wanted).mean() < 0.5


def test_an_unknown_compression_is_named():
    data = tiff(STACK[0]).replace(
        struct.pack("<HHII", 259, 3, 1, 1), struct.pack("<HHII", 259, 3, 1, 34661)
    )
    with pytest.raises(InputError, match="compression JBIG is not supported"):
        read_image(data)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (1, 1, 3), (1, 6, 2), (6, 1, 5)])
def test_a_side_of_one_pixel_is_kept(shape):
    pixels = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    assert np.array_equal(read_image(encode_image(decode_qtd(encode_qtd(pixels)), "tif")), pixels)
