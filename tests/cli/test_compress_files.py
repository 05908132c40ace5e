"""What a file holds beside its picture, and when `--in-place` leaves it."""

import io
import os
from pathlib import Path

import numpy as np
import PIL.Image
import png
import pytest
from PIL import ImageOps
from PIL.PngImagePlugin import PngInfo
from skimage.metrics import peak_signal_noise_ratio as psnr

import imgseg
from tests.helpers import png_chunk, rgba, save

STRIPES = np.tile(np.arange(4, dtype=np.uint8).repeat(12), (30, 1))
CLASSES = np.array([0, 7, 15, 255], np.uint8)[STRIPES]
COLOURS = np.random.default_rng(0).integers(0, 256, (256, 3)).tolist()
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6" dc:rights="mine"/></x:xmpmeta>'
MASKS = {
    "grey": (CLASSES, {"greyscale": True}),
    "interlaced": (CLASSES, {"greyscale": True, "interlace": True}),
    "clear void": (CLASSES, {"greyscale": True, "transparent": 255}),
    "one bit": (STRIPES % 2, {"greyscale": True, "bitdepth": 1}),
    "two bits": (STRIPES, {"greyscale": True, "bitdepth": 2}),
    "indexed": (CLASSES, {"palette": COLOURS}),
    "low indices": (3 - STRIPES, {"palette": COLOURS}),
    "indices of one colour": (STRIPES, {"palette": [(0, 0, 0, 0)] * 2 + [(9, 9, 9, 255)] * 2}),
    "rgb": (CLASSES.repeat(3, axis=1), {"greyscale": False}),
    "grey and alpha": (CLASSES.repeat(2, axis=1), {"greyscale": True, "alpha": True}),
}


def write_mask(kind):
    rows, options = MASKS[kind]
    with Path("a.png").open("wb") as file:
        png.Writer(48, 30, compression=0, **options).write(file, rows.tolist())
    return Path("a.png").read_bytes()


def stored(data):
    return [list(row) for row in png.Reader(bytes=data).read()[2]]


def exif(orientation=1):
    tags = PIL.Image.Exif()
    tags[271], tags[274], tags[34853] = "Camera", orientation, {1: "N"}
    return tags


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_keeps_its_numbers_in_place(cli, kind):
    before = write_mask(kind)
    assert cli("compress a.png --in-place --json").row["psnr"] is None
    after = Path("a.png").read_bytes()
    assert len(after) < len(before)
    assert stored(after) == MASKS[kind][0].tolist()
    assert np.array_equal(*(PIL.Image.open(io.BytesIO(data)) for data in (before, after)))
    assert np.array_equal(rgba(after), rgba(before))


@pytest.mark.parametrize("kind", ["grey", "two bits", "indexed"])
def test_a_mask_keeps_its_numbers_in_a_new_file(cli, kind):
    write_mask(kind)
    cli("compress a.png -d out")
    assert stored(Path("out/a.png").read_bytes()) == MASKS[kind][0].tolist()
    assert Path("out/a.png").read_bytes() == imgseg.compress("a.png")


def test_soft_edges_are_no_mask(cli):
    pixels = np.zeros((40, 200, 3), np.uint8)
    pixels[20, :, 0] = np.arange(200)
    cli("compress --in-place", save("a.png", pixels, compress_level=0))
    assert PIL.Image.open("a.png").mode == "P"


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("flags", ["--in-place", "--keep-metadata -o b.png", "-o b.png"])
def test_text_and_exif_stay_in_place_or_on_request(cli, flags, exact, photo):
    info = PngInfo()
    info.add_text("Copyright", "Example Org")
    info.add_text("Comment", "long " * 99, zip=True)
    info.add_itxt("Title", "猫")
    info.add(b"grAb", bytes(8))
    save("a.png", CLASSES if exact else photo, pnginfo=info, exif=exif(), compress_level=0)
    before = PIL.Image.open("a.png")
    before.load()
    row = cli(f"compress a.png {flags} --json").row
    after = PIL.Image.open(row["outputs"][0])
    if flags == "-o b.png":
        assert (after.text, dict(after.getexif()), after.private_chunks) == ({}, {}, [])
    else:
        assert (after.text, after.info["exif"]) == (before.text, before.info["exif"])
        assert after.private_chunks == [(b"grAb", bytes(8))]


@pytest.mark.parametrize("source", ["a.png", "a.jpg", "a.webp", "a.tif"])
@pytest.mark.parametrize("target", ["b.png", "b.webp"])
def test_kept_metadata_turns_no_picture_twice(cli, source, target, photo):
    info, tags = PngInfo(), exif(6)
    info.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    if source == "a.tif":
        tags[700] = XMP
    quality = {} if source == "a.tif" else {"quality": 95}
    save(source, photo, exif=tags.tobytes(), xmp=XMP, pnginfo=info, **quality)
    assert cli(f"compress {source} --keep-metadata -o {target}").status == 0
    after = PIL.Image.open(target)
    assert after.info["xmp"] == XMP.replace(b'"6"', b'"1"')
    assert (after.getexif()[271], after.getexif().get_ifd(34853)) == ("Camera", {1: "N"})
    shown = np.asarray(ImageOps.exif_transpose(after).convert("RGB"))
    assert psnr(np.rot90(photo, -1), shown) > 22


def test_what_cannot_hold_metadata_says_so(cli, photo):
    save("a.jpg", photo, exif=exif())
    assert "PNG keeps it" in cli("compress a.jpg --keep-metadata -o a.gif").err
    with pytest.raises(imgseg.OptionError, match="path or bytes"):
        imgseg.compress(photo, keep_metadata=True)


@pytest.mark.parametrize("flags", ["-k 3", "-k 4", "--max-bytes 900", "--palette p.hex"])
def test_a_nine_patch_keeps_its_frame(cli, flags, photo):
    pixels = np.full((80, 97, 4), (255, 255, 255, 0), np.uint8)
    pixels[1:-1, 1:-1] = np.dstack([photo, np.full(photo.shape[:2], 255)])
    pixels[0, 40:42] = pixels[30, 0] = 0, 0, 0, 255
    pixels[-1, 1] = 255, 0, 0, 255
    Path("p.hex").write_text("202020\nf0e0d0")
    row = cli(f"compress --in-place --json {flags}", save("a.9.png", pixels)).row
    result = rgba(Path("a.9.png").read_bytes()).copy()
    assert row["ratio"] < 0.5
    assert len(np.unique(PIL.Image.open("a.9.png"))) <= row["k"]
    result[1:-1, 1:-1] = pixels[1:-1, 1:-1]
    assert np.array_equal(result, pixels)


def test_linked_and_read_only_files_are_left(cli, photo):
    before = save("linked.png", photo).read_bytes()
    os.link("linked.png", "other.png")
    save("locked.png", photo).chmod(0o444)
    for name, reason in (("linked.png", "hard link"), ("locked.png", "read-only")):
        ran = cli("compress --in-place", name)
        assert (ran.status, reason in ran.err, Path(name).read_bytes()) == (0, True, before)


@pytest.mark.parametrize("flags", ["", "-k 20", "--min-psnr 30", "--max-bytes 3KB"])
def test_running_again_changes_nothing(cli, flags, photo):
    assert cli(f"compress --in-place --json {flags}", save("a.png", photo)).row["ratio"] < 0.6
    once = Path("a.png").read_bytes()
    assert "original is kept" in cli(f"compress a.png --in-place {flags}").err
    assert Path("a.png").read_bytes() == once


@pytest.mark.parametrize("flags", ["--min-psnr 80", "--max-bytes 50"])
def test_an_unreachable_limit_leaves_the_file(cli, flags, photo):
    before = save("a.png", photo).read_bytes()
    ran = cli(f"compress a.png --in-place {flags}")
    assert (ran.status, "reachable" in ran.err, Path("a.png").read_bytes()) == (0, True, before)


@pytest.mark.parametrize("frames", [1, 2])
def test_a_deep_animated_png_is_not_replaced(cli, frames):
    file = io.BytesIO()
    png.Writer(16, 30, greyscale=False, bitdepth=16, compression=0).write(file, CLASSES.tolist())
    still, frame = file.getvalue(), (16).to_bytes(4) + (30).to_bytes(4) + bytes(14)
    first = png_chunk(b"acTL", frames.to_bytes(4) + bytes(4)) + png_chunk(b"fcTL", bytes(4) + frame)
    second = png_chunk(b"fcTL", (1).to_bytes(4) + frame)
    second += png_chunk(b"fdAT", (2).to_bytes(4) + still[41:-16])
    before = still[:33] + first + still[33:-12] + second * (frames - 1) + still[-12:]
    Path("a.png").write_bytes(before)
    assert imgseg.read_image(before, frame=frames - 1).pixels.dtype == np.uint16
    assert cli("compress a.png --in-place").refused(1, "up to 8 bits")
    assert Path("a.png").read_bytes() == before
