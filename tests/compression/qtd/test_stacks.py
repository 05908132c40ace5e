import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

from imgseg import Image, InputError, decode_qtd, encode_qtd, read_image, read_labels
from imgseg.compression.qtd.pillow_plugin import register_qtd_opener
from imgseg.core.stack import Stack
from imgseg.io.read import read_stack
from tests.compression.qtd import reference_decoder

SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 1.5, "TimeIncrement": 2.0}
IMAGEJ = {"spacing": 1.5, "unit": "um", "finterval": 2.0}
SAVED = {
    "TZCYX": {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "TZCYX", **IMAGEJ}},
    "ZTCYX": {"ome": True, "metadata": {"axes": "ZTCYX", **SIZES}},
}


@pytest.fixture
def movie(random):
    """A still, rough scene under a little noise."""
    return (random.integers(0, 3000, (20, 24)) + random.poisson(2, (19, 20, 24))).astype("u2")


@pytest.mark.parametrize("axes", SAVED)
def test_a_stack_comes_back_with_its_axes_and_calibration(cli, axes, random):
    samples = random.integers(0, 999, (2, 5, 2, 9, 11)).astype("u2")
    tifffile.imwrite("a.tif", samples, photometric="minisblack", **SAVED[axes])
    assert cli("compress a.tif -m qtd --json").row["frames"] == 10
    assert cli("decompress a.qtd --json").row["outputs"] == ["a.restored.tif"]
    with tifffile.TiffFile("a.restored.tif") as tiff:
        assert tiff.series[0].axes == axes
        assert np.array_equal(tiff.asarray(), samples)
    stack = read_stack("a.restored.tif")
    assert {axis.name: axis[2:] for axis in stack.axes} == {"T": (2, "s"), "Z": (1.5, "µm")}
    assert stack.frames[0].metadata.pixel_size == (0.25, 0.25, "µm")
    assert cli("decompress a.qtd --frame 7 -o one.tif").status == 0
    assert np.array_equal(tifffile.imread("one.tif"), samples[1, 2])
    assert cli("decompress a.qtd -o all.png").refused(1, "stack", ".tif")


@pytest.mark.parametrize("shape", [(3, 9, 11), (4, 9, 11, 3), (2, 3, 9, 11)])
@pytest.mark.parametrize("output", ["b.tif", "b.npy"])
def test_plain_pages_of_floats(cli, shape, output, random):
    samples = random.normal(size=shape).astype("f4")
    tifffile.imwrite("a.tif", samples, photometric="rgb" if shape[-1] == 3 else "minisblack")
    row = cli("compress a.tif -m qtd --max-error 1% --json").row
    assert row["max_error"] == pytest.approx(np.ptp(samples) / 100)
    assert cli(f"decompress a.qtd -o {output}").status == 0
    restored = np.load(output) if output == "b.npy" else tifffile.imread(output)
    assert np.abs(restored - samples.astype(float)).max() == row["largest_error"]
    assert row["largest_error"] <= row["max_error"]


def test_frames_that_differ_need_a_choice(cli):
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(np.zeros((9, 9), "u1"))
        tiff.write(np.zeros((9, 8), "u1"))
    assert cli("compress a.tif -m qtd").refused(1, "differ", "--frame")


def test_one_frame_decodes_though_the_rest_are_damaged(movie):
    data = encode_qtd(Stack(movie))
    assert np.array_equal(reference_decoder.decode(data), movie)
    for frame in range(len(movie)):
        assert np.array_equal(decode_qtd(data, frame=frame), movie[frame])
    broken = data[:200] + bytes(100) + data[300:-100] + bytes(50) + data[-50:]
    assert np.array_equal(read_image(broken, frame=10), movie[10])
    with pytest.raises(InputError, match="checksum"):
        read_stack(broken)
    with pytest.raises(InputError, match="19 frames"):
        decode_qtd(data)


def test_the_frame_before_predicts(movie):
    assert len(encode_qtd(Stack(movie))) < 0.6 * sum(len(encode_qtd(frame)) for frame in movie)


def test_a_mask_in_one_frame_is_kept(movie):
    keep = movie[1] > 999
    frames = read_stack(encode_qtd(Stack([movie[0], Image(movie[1], mask=keep)]), 3)).frames
    assert frames[0].valid is None
    assert np.array_equal(frames[1].valid, keep)


@pytest.mark.parametrize("axes", [[("Z", 4)], [("X", 19)], [("Z", 19, "far")]])
def test_wrong_axes_are_refused(movie, axes):
    with pytest.raises(InputError, match=r"axes|axis"):
        Stack(movie, axes)


def test_commands_take_qtd_but_not_as_a_copy_of_the_picture_beside_it(cli, photo):
    Path("in").mkdir()
    Path("in/a.qtd").write_bytes(encode_qtd(photo))
    line = "segment in -m qtd --no-silhouette --export labels --json -d"
    assert cli(line, "alone").rows[0]["input"] == "in/a.qtd"
    PIL.Image.fromarray(photo).save("in/a.png")
    assert cli(line, "beside").rows[0]["input"] == "in/a.png"
    assert np.array_equal(*(read_labels(f"{out}/a.labels.png") for out in ("alone", "beside")))


def test_pillow_opens_stacks_and_every_mode(movie, photo):
    register_qtd_opener()
    with PIL.Image.open(io.BytesIO(encode_qtd(Stack(movie)))) as opened:
        for frame in (0, 18, 3):
            opened.seek(frame)
            assert np.array_equal(opened, movie[frame])
    signed = movie[0].astype("i2") - 999
    modes = {"RGB": photo, "L": photo[..., 0], "I": signed, "F": signed / np.float32(7)}
    for mode, pixels in (modes | {"RGBA": np.dstack([photo, photo[..., 0]])}).items():
        with PIL.Image.open(io.BytesIO(encode_qtd(pixels))) as opened:
            assert opened.mode == mode
            assert np.array_equal(opened, pixels)
    with pytest.raises(OSError, match="decode_qtd"):
        PIL.Image.open(io.BytesIO(encode_qtd(photo.astype("u2"))))


@pytest.mark.parametrize(
    "change",
    [lambda opened: opened.thumbnail((5, 5)), lambda opened: opened.putalpha(9)],
    ids=["thumbnail", "putalpha"],
)
def test_pillow_seeks_a_whole_frame_after_a_change_in_place(random, change):
    register_qtd_opener()
    frames = random.integers(0, 256, (2, 20, 30, 3), np.uint8)
    with PIL.Image.open(io.BytesIO(encode_qtd(Stack(frames)))) as opened:
        for frame in (1, 0):
            change(opened)
            opened.seek(frame)
            assert np.array_equal(opened, frames[frame])


def test_a_stack_of_rgba_arrays_has_alpha_as_one_array_has(random):
    frames = random.integers(1, 256, (2, 9, 9, 4), np.uint8)
    restored = np.asarray(read_stack(encode_qtd(Stack(frames), max_error=8)))
    assert np.array_equal(restored[..., 3], frames[..., 3])
    assert not np.array_equal(restored, frames)
