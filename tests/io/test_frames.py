"""Frames of GIF and APNG, put together as a browser does it."""

import io
import struct

import imagecodecs
import numpy as np
import PIL.Image
import png
import pytest

from imgseg import InputError, decode_qtd, read_image, read_labels
from tests.helpers import png_chunk

PALETTE = [level for index in range(256) for level in (255 - index, index, index // 2)]


def film(frames, file_format, **options):
    pictures = [PIL.Image.fromarray(frame) for frame in frames]
    for picture in pictures:
        if picture.mode == "L":
            picture.putpalette(PALETTE)
    file = io.BytesIO()
    pictures[0].save(file, file_format, save_all=True, append_images=pictures[1:], **options)
    return file.getvalue()


def moving_square():
    frames = np.full((3, 20, 20), 7, np.uint8)
    for step, frame in enumerate(frames):
        frame[2 * step + 1 : 2 * step + 9, 3:9] = 15 + step
    return frames


@pytest.mark.parametrize("file_format", ["gif", "png"])
def test_every_frame_gives_its_indices_as_labels(file_format):
    data = film(moving_square(), file_format, optimize=False)
    for step, frame in enumerate(moving_square()):
        assert np.array_equal(read_labels(data, frame=step), frame)
        assert np.array_equal(read_image(data, frame=step), np.reshape(PALETTE, (-1, 3))[frame])


@pytest.mark.parametrize(("left", "top"), [(5000, 9000), (14, 0)])
def test_a_gif_frame_is_clipped_to_the_canvas(left, top):
    data = film(moving_square()[:2], "gif", optimize=False)
    place = b"," + struct.pack("<4H", 3, 1, 6, 10)
    moved = data.replace(place, b"," + struct.pack("<4H", left + 3, top + 1, 6, 10))
    wanted = moving_square()[0]
    wanted[top + 1 : top + 11, left + 3 :] = moving_square()[1, 1:11, 3:6] if left < 20 else 0
    assert np.array_equal(read_labels(moved, frame=1), wanted)
    assert read_image(moved, frame=1).pixels.shape == (20, 20, 3)


@pytest.mark.parametrize("disposal", [1, 2, 3])
def test_a_gif_frame_is_disposed_of(disposal):
    data = film(moving_square(), "gif", optimize=False, transparency=7, disposal=disposal)
    picture = PIL.Image.open(io.BytesIO(data))
    picture.seek(2)
    wanted, found = np.asarray(picture.convert("RGBA")), read_image(data, frame=2).pixels
    assert np.array_equal(found * (found[..., 3:] > 0), wanted * (wanted[..., 3:] > 0))


def test_real_animations_match_pillow(data):
    for path in sorted((data / "animations").glob("*.[gp][in][fg]")):
        with PIL.Image.open(path) as picture:
            picture.seek(frame := min(picture.n_frames - 1, 5))
            wanted = np.asarray(picture.convert("RGBA"))
        found = np.asarray(
            PIL.Image.fromarray(read_image(path, frame=frame).pixels).convert("RGBA")
        )
        assert np.array_equal(found * (found[..., 3:] > 0), wanted * (wanted[..., 3:] > 0)), path


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_apng_keeps_16_bits(channels, random):
    frames = random.integers(0, 65536, (2, 5, 6, channels), np.uint16)
    first, second = (dict(png.Reader(bytes=imagecodecs.png_encode(f)).chunks()) for f in frames)
    control = struct.pack(">4I2H2B", 6, 5, 0, 0, 1, 10, 0, 0)
    chunks = [(b"IHDR", first[b"IHDR"]), (b"acTL", struct.pack(">II", 2, 0))]
    chunks += [(b"fcTL", b"\0\0\0\0" + control), (b"IDAT", first[b"IDAT"])]
    chunks += [(b"fcTL", b"\0\0\0\1" + control), (b"fdAT", b"\0\0\0\2" + second[b"IDAT"])]
    data = png.signature + b"".join(png_chunk(*chunk) for chunk in [*chunks, (b"IEND", b"")])
    for step, frame in enumerate(frames):
        assert np.array_equal(read_image(data, frame=step).samples, frame)


def test_a_blended_apng_frame_is_composited():
    frames = np.uint8([[[[200, 0, 0, 255], [200, 0, 0, 128]]], [[[0, 100, 0, 128]] * 2]])
    wanted = PIL.Image.alpha_composite(*map(PIL.Image.fromarray, frames))
    assert np.array_equal(read_image(film(frames, "png", blend=1), frame=1), wanted)


@pytest.mark.parametrize("file_format", ["gif", "png"])
def test_a_film_that_is_cut_short_is_refused(file_format):
    with pytest.raises(InputError, match="truncated"):
        read_image(film(moving_square(), file_format)[:-20], frame=0)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_an_indexed_mask_keeps_its_numbers_through_qtd(cli, name):
    picture = PIL.Image.fromarray(mask := moving_square()[0])
    picture.putpalette(PALETTE)
    picture.save(name, optimize=False)
    cli(f"compress {name} -m qtd")
    assert np.array_equal(decode_qtd("a.qtd"), read_image(name))
    for output in ("out.png", "out.tif"):
        assert cli(f"decompress a.qtd -o {output}").status == 0
        assert np.array_equal(read_labels(output), mask)
        assert np.array_equal(read_image(output), read_image(name))
    picture.putpalette([9, 0, 0] * 256)
    picture.save(name, optimize=False)
    assert "not their indices" in cli(f"compress {name} -m qtd --force").err
