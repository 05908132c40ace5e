import io
import re
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import png
import pytest
import tifffile
from PIL.PngImagePlugin import PngInfo

import imgseg
from imgseg import InputError, read_image
from imgseg.io import pillow
from imgseg.runtime.notices import collect_notices
from tests.helpers import by_pypng, halves, png_chunk, png_claiming, save


def write_interlaced(path, pixels):
    writer = png.Writer(*pixels.shape[1::-1], greyscale=False, interlace=True)
    with path.open("wb") as file:
        writer.write(file, pixels.reshape(len(pixels), -1).tolist())


def write_paletted(kind):
    return lambda path, pixels: PIL.Image.fromarray(pixels).quantize(256).save(path, kind)


def write_npy(path, pixels):
    with path.open("wb") as file:
        np.save(file, np.asfortranarray(pixels))


def write_tiff(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels, **options)


WRITERS = {
    "png": lambda path, pixels: save(path, pixels, format="png"),
    "interlaced": write_interlaced,
    "palette png": write_paletted("png"),
    "palette tiff": write_paletted("tiff"),
    "gif": write_paletted("gif"),
    "bmp": lambda path, pixels: save(path, pixels, format="bmp"),
    "ppm": lambda path, pixels: save(path, pixels, format="ppm"),
    "webp": lambda path, pixels: save(path, pixels, format="webp", lossless=True),
    "npy": write_npy,
    "lzw": write_tiff(compression="lzw"),
    "deflate": write_tiff(compression="zlib", predictor=True),
    "tiled": write_tiff(tile=(16, 16)),
    "big-endian": write_tiff(byteorder=">", bigtiff=True),
    "planar": lambda path, pixels: tifffile.imwrite(
        path, np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate"
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_pixels_whatever_its_name(kind, photo, tmp_path):
    pixels = photo // 64 * 85
    WRITERS[kind](tmp_path / "picture.dat", pixels)
    assert np.array_equal(read_image(tmp_path / "picture.dat"), pixels)


@pytest.mark.parametrize("kind", ["lzw", "big-endian", "planar", "npy"])
def test_sixteen_bit_colour_keeps_its_low_byte(kind, tmp_path):
    pixels = halves((1000, 2000, 3000), (1001, 2000, 3000), np.uint16)
    WRITERS[kind](tmp_path / "deep", pixels)
    for image in (read_image(tmp_path / "deep"), read_image(imagecodecs.png_encode(pixels))):
        assert np.array_equal(image, pixels)
        assert imgseg.quadtree(image, 0).n_segments == 4


def test_pngsuite_matches_a_second_decoder(data):
    paths = sorted((data / "pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        assert np.array_equal(read_image(path).samples, by_pypng(path.read_bytes())), path.name


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"format": "jpeg", "progressive": True}),
        ("L", {"format": "jpeg"}),
        ("CMYK", {"format": "jpeg"}),
        ("CMYK", {"format": "tiff"}),
        ("YCbCr", {"format": "tiff", "compression": "jpeg"}),
        ("RGB", {"format": "avif"}),
        (
            "RGB",
            {"format": "mpo", "save_all": True, "append_images": [PIL.Image.new("RGB", (8, 8))]},
        ),
    ],
)
def test_lossy_and_printed_files_have_the_right_colours(mode, options, tmp_path):
    picture = PIL.Image.new("RGB", (32, 32), (200, 90, 30)).convert(mode)
    picture.save(tmp_path / "file", **options)
    wanted = np.asarray(picture.convert("L" if mode == "L" else "RGB"), int)
    assert np.abs(read_image(tmp_path / "file").pixels - wanted).max() <= 4


def test_heic_is_read_or_names_its_package(tmp_path, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(PIL.Image.new("RGB", (64, 64), (200, 90, 30))).save(tmp_path / "a.heic")
    assert np.abs(read_image(tmp_path / "a.heic").pixels - np.array([200, 90, 30])).max() <= 4
    monkeypatch.setattr(pillow, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pillow-heif"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "avif"])
def test_orientation_is_applied(orientation, extension, photo, tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"turned.{extension}", photo[:24, :40], exif=exif)
    wanted = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(path)))
    assert wanted.shape[:2] == ((40, 24) if orientation > 4 else (24, 40))
    assert np.array_equal(read_image(path), wanted)
    assert imgseg.quadtree(PIL.Image.open(path), 0).mean_image().tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack", "planarconfig": "separate"},
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}},
    ],
)
@pytest.mark.parametrize("bands", [2, 4, 7])
def test_every_band_is_a_feature(options, bands, random, tmp_path):
    stack = random.integers(0, 3, (bands, 6, 9), np.uint8)
    tifffile.imwrite(tmp_path / "bands.tif", stack, **options)
    image = read_image(tmp_path / "bands.tif")
    assert np.array_equal(image, np.moveaxis(stack, 0, 2))
    assert image.valid is None


def test_overviews_are_ignored(photo, tmp_path):
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as tiff:
        tiff.write(photo, metadata=None)
        tiff.write(photo[::3, ::3], subfiletype=1, metadata=None)
        tiff.write(photo[::6, ::6], subfiletype=1, metadata=None)
    assert np.array_equal(read_image(tmp_path / "pyramid.tif"), photo)


def test_tiff_alpha_is_told_from_bands_and_unpremultiplied(tmp_path):
    pixels = halves((100, 50, 0, 128), (0, 0, 0, 0))
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    image = read_image(tmp_path / "a.tif")
    assert image.alpha
    assert image.pixels[0, 0].tolist() == [199, 100, 0, 128]
    tifffile.imwrite(tmp_path / "b.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert read_image(tmp_path / "b.tif").bands == 4


def test_a_fax_reads_as_black_on_white(tmp_path):
    tifffile.imwrite(tmp_path / "fax.tif", halves(True, False, bool), photometric="miniswhite")
    assert np.array_equal(read_image(tmp_path / "fax.tif"), halves(0, 255))


@pytest.mark.parametrize(("hole", "tags"), [(np.nan, []), (-9999, [(42113, "s", 0, "-9999")])])
def test_missing_data_is_left_out(hole, tags, tmp_path):
    pixels = halves(1, 2, np.float32)
    pixels[:4] = hole
    tifffile.imwrite(tmp_path / "holes.tif", pixels, extratags=tags)
    image = read_image(tmp_path / "holes.tif")
    for result in (imgseg.kmeans(image, 2), imgseg.merge(image), imgseg.quadtree(image)):
        assert np.array_equal(result.labels == 0, np.indices(pixels.shape)[0] < 4)
        assert np.array_equal(result.mean_image(), pixels, equal_nan=True)
    assert imgseg.silhouette(image, imgseg.kmeans(image, 2)).value == 1


@pytest.mark.parametrize("extension", ["gif", "png", "webp", "tif"])
def test_animations_need_a_frame(extension, tmp_path):
    first, *rest = (PIL.Image.new("RGB", (8, 8), (level, 0, 0)) for level in (10, 120, 240))
    path = tmp_path / f"film.{extension}"
    first.save(path, save_all=True, append_images=rest, lossless=True)
    with pytest.raises(InputError, match=r"3 frames.*`frame=N`"):
        read_image(path)
    assert [read_image(path, frame=at).pixels[0, 0, 0] for at in range(3)] == [10, 120, 240]
    with pytest.raises(InputError, match="no frame 3"):
        read_image(path, frame=3)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}]
)
def test_a_stack_gives_all_channels_of_one_frame(options, random, tmp_path):
    stack = random.integers(0, 999, (2, 3, 2, 5, 6), np.uint16)
    tifffile.imwrite(tmp_path / "s.tif", stack, metadata={"axes": "TZCYX"}, **options)
    with pytest.raises(InputError, match="6 frames"):
        read_image(tmp_path / "s.tif")
    assert np.array_equal(read_image(tmp_path / "s.tif", frame=4), np.moveaxis(stack[1, 1], 0, 2))


@pytest.mark.parametrize("kind", [*WRITERS, "jpeg"])
def test_truncated_files_are_refused(kind, photo, tmp_path):
    path = tmp_path / "cut"
    save(path, photo, format="jpeg") if kind == "jpeg" else WRITERS[kind](path, photo)
    whole = path.read_bytes()
    for length in (0, 6, 30, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"^{path}: [^\n]+$"):
            read_image(path)


def test_a_png_with_too_few_rows_is_refused():
    with pytest.raises(InputError):
        read_image(png_claiming(10, 10))


def huge_files():
    yield png_claiming(100_000, 100_000)
    yield b"P6 100000 100000 255 "
    yield b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    file = io.BytesIO()
    header = {"descr": "u1", "fortran_order": False, "shape": (10_000, 10_000, 100)}
    np.lib.format.write_array_header_1_0(file, header)
    yield file.getvalue()
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((77, 77), np.uint8), metadata=None)
    yield file.getvalue().replace(struct.pack("<II", 1, 77), struct.pack("<II", 1, 100_000))


@pytest.mark.parametrize("content", list(huge_files()), ids=["png", "ppm", "gif", "npy", "tiff"])
def test_the_pixel_limit_is_checked_from_the_header(content):
    for read in (read_image, imgseg.read_labels):
        with pytest.raises(InputError, match="`max_pixels`"):
            read(content)


def test_more_bands_mean_fewer_pixels(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((10, 10, 8)))
    assert read_image(tmp_path / "a.npy", max_pixels=200).channels == 8
    with pytest.raises(InputError, match="8 bands"):
        read_image(tmp_path / "a.npy", max_pixels=199)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(InputError, match="object"):
        read_image(tmp_path / "a.npy")


def test_dropped_precision_is_announced():
    with collect_notices() as notices:
        assert read_image(b"P6 1 1 65535 \xff\xff\0\0\x80\0").pixels.tolist() == [[[255, 0, 128]]]
        assert read_image(b"P5 1 1 65535 \x01\x02").pixels.tolist() == [[258]]
    assert len(notices) == 1
    assert "8 bits" in notices[0]


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 10)])
def test_only_a_deep_avif_is_announced(dtype, bits, photo):
    with collect_notices() as notices:
        read_image(imagecodecs.avif_encode(photo.astype(dtype), bitspersample=bits))
    assert len(notices) == (bits > 8)


@pytest.mark.parametrize("name", [b"iCCP", b"eXIf", b"pHYs", b"gAMA"])
def test_a_malformed_ancillary_chunk_does_not_cost_the_picture(name, photo):
    whole = imagecodecs.png_encode(photo)
    assert np.array_equal(
        read_image(whole[:33] + png_chunk(name, b"x\0\0junk") + whole[33:]), photo
    )


@pytest.mark.parametrize("shape", [(3, 64, 96), (1, 8, 8), (13, 40, 50), (64, 32, 32)])
def test_channels_first_is_refused_with_the_remedy(shape, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(shape))
    with pytest.raises(InputError, match=re.escape(str(shape)) + r".*transpose\(1, 2, 0\)"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(3, 64, 3), (20, 20, 200), (20, 30, 100), (8, 8, 8), (1, 1, 9)])
def test_many_bands_are_not_taken_for_channels_first(shape, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(shape))
    assert read_image(tmp_path / "a.npy").pixels.shape == shape


@pytest.mark.parametrize("xmp", ['<a tiff:Orientation="6"/>', "<tiff:Orientation>8</a>"])
@pytest.mark.parametrize("kind", ["png", "packed png", "jpg", "webp", "tif"])
def test_the_orientation_in_xmp_is_applied(xmp, kind, photo, tmp_path):
    text = PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp, zip=kind == "packed png")
    options = {"pnginfo": text, "xmp": xmp.encode(), "tiffinfo": {700: xmp.encode()}}
    path = save(tmp_path / f"a.{kind.split()[-1]}", photo, **options)
    wanted = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(path)))
    assert wanted.shape[:2] == photo.shape[1::-1]
    assert np.array_equal(read_image(path), wanted)


def test_a_png_wider_than_libpng_allows_is_read(tmp_path):
    labels = np.arange(1_000_001)[np.newaxis]
    for highest in (200, 60_000, 1_000_000):
        imgseg.write_labels(tmp_path / "a.png", labels % highest)
        assert np.array_equal(imgseg.read_labels(tmp_path / "a.png"), labels % highest)
    with pytest.raises(InputError, match="1,000,000 pixels a side"):
        read_image(png_claiming(1_000_001, 1, depth=16))


def test_heic_under_a_general_brand_is_read():
    import pillow_heif

    file = io.BytesIO()
    pillow_heif.from_pillow(PIL.Image.new("RGB", (64, 64))).save(file)
    assert read_image(file.getvalue().replace(b"ftypheic", b"ftypmif1")).width == 64


@pytest.mark.parametrize("mistake", [AttributeError, TypeError])
def test_a_programming_error_is_not_reported_as_damage(mistake, photo, monkeypatch):
    def decode(data):
        raise mistake("oops")

    monkeypatch.setattr(imagecodecs, "png_decode", decode)
    with pytest.raises(
        InputError, match=rf"^unexpected {mistake.__name__} \(oops\); please report"
    ):
        read_image(imagecodecs.png_encode(photo))


def test_pillows_own_limit_is_neither_applied_nor_touched(photo, tmp_path, monkeypatch):
    paths = [save(tmp_path / f"a.{name}", photo) for name in ("jpg", "png", "bmp", "gif", "ppm")]
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert [read_image(path).width for path in paths] == [95] * 5
    assert PIL.Image.MAX_IMAGE_PIXELS == 10


FORK_WHILE_READING = """
import os, signal, sys, threading, imgseg
def read():
    imgseg.read_image(sys.argv[1]).valid
def keep_reading():
    while True:
        read()
read()
sys.setswitchinterval(1e-5)
for _ in range(2):
    threading.Thread(target=keep_reading, daemon=True).start()
for _ in range(40):
    if not os.fork():
        signal.alarm(20)
        read()
        os._exit(0)
    if os.wait()[1]:
        os._exit(1)
os._exit(0)
"""


def test_a_fork_inherits_no_lock_from_threads_that_read(photo, tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", FORK_WHILE_READING]
    assert subprocess.run([*command, save(tmp_path / "a.jpg", photo[:8, :8])]).returncode == 0


def test_a_still_webp_with_malformed_exif_is_read_with_a_notice(tmp_path):
    pixels = halves((9, 9, 9), (200, 0, 0))
    path = save(tmp_path / "a.webp", pixels, lossless=True, exif=b"no TIFF header")
    with collect_notices() as notices:
        assert np.array_equal(read_image(path), pixels)
    assert "EXIF is malformed" in notices[0]
