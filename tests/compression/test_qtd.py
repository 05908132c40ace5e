import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from imgseg import Image, InputError, OutputError, decode_qtd, encode_qtd
from imgseg.runtime.threads import thread_limit
from tests.compression import reference_decoder

GOLDEN = sorted(Path(__file__).with_name("golden").glob("*.qtd"))
shapes = st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3, 4, 5, 9]))
pictures = arrays(st.sampled_from(["u1", "i1", "u2", "i2"]), shapes)


def largest_error(data, pixels):
    return np.abs(decode_qtd(data).pixels.astype(int) - pixels).max()


def resealed(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


@given(pictures, st.sampled_from([0, 1, 4, 100, 65535]), st.booleans(), st.booleans())
def test_the_bound_holds_and_a_second_decoder_agrees(pixels, bound, alpha, has_nodata):
    nodata = int(pixels[0, 0, 0]) if has_nodata else None
    image = Image(pixels, alpha and pixels.shape[2] > 1, nodata)
    data = encode_qtd(image, bound)
    decoded = decode_qtd(data)
    assert (decoded.pixels.dtype, decoded.alpha, decoded.nodata) == (
        pixels.dtype,
        image.alpha,
        nodata,
    )
    assert largest_error(data, pixels) <= bound
    assert np.array_equal(decoded.pixels[..., image.bands :], pixels[..., image.bands :])
    assert np.array_equal(decoded.pixels == nodata, pixels == nodata)
    assert np.array_equal(reference_decoder.decode(data), decoded)


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_golden_files_decode_for_ever(path):
    wanted = np.load(path.with_suffix(".npz"))["pixels"]
    for pixels in (decode_qtd(path).pixels, reference_decoder.decode(path.read_bytes())):
        assert pixels.dtype == wanted.dtype
        assert np.array_equal(pixels, wanted)


@pytest.mark.parametrize("bound", [0, 4])
def test_many_tiles_beat_jpeg_ls_on_any_thread_count(bound, astronaut):
    pixels = np.tile(astronaut, (1, 3, 1))[:450, :1100].copy()
    data = encode_qtd(pixels, bound)
    assert largest_error(data, pixels) == bound
    assert len(data) < 0.9 * len(imagecodecs.jpegls_encode(pixels, level=bound))
    with thread_limit(1):
        assert encode_qtd(pixels, bound) == data


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2"])
def test_noise_grows_little(dtype, random):
    limits = np.iinfo(dtype)
    pixels = random.integers(limits.min, limits.max + 1, (150, 150)).astype(dtype)
    data = encode_qtd(pixels)
    assert np.array_equal(decode_qtd(data), pixels)
    assert len(data) < 1.15 * pixels.nbytes


def test_max_bytes_finds_the_smallest_bound_that_fits(photo):
    size = len(encode_qtd(photo, 5))
    assert largest_error(encode_qtd(photo, max_bytes=size), photo) == 5
    assert largest_error(encode_qtd(photo, max_bytes=size - 1), photo) == 6
    with pytest.raises(OutputError, match="smallest reachable"):
        encode_qtd(photo, max_bytes=20)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_other_sample_types_are_refused(dtype):
    with pytest.raises(InputError, match="8- and 16-bit"):
        encode_qtd(np.zeros((4, 4), dtype))


def test_damage_is_refused(photo):
    data = encode_qtd(photo, 4)
    huge = bytearray(data[:-4])
    struct.pack_into("<II", huge, 13, 100_000, 100_000)
    cases = [(data[:length], "truncated|not a .qtd") for length in (0, 8, 20, len(data) - 1)]
    cases += [
        (data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (data[:8] + b"\2" + data[9:], "version 2"),
        (resealed(huge), "`max_pixels`"),
        (resealed(data[:-200] + bytes(196)), "tile is damaged"),
    ]
    for content, cause in cases:
        with pytest.raises(InputError, match=cause):
            decode_qtd(content)


def test_fuzzing_with_bounds_checked():
    command = [sys.executable, "-m", "scripts.fuzz_qtd", "600", "--only", "rgb-*"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) > 500
