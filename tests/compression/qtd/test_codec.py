import struct
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from imgseg import Image, InputError, OptionError, OutputError, decode_qtd, encode_qtd
from imgseg.compression.qtd.bounds import measured_range
from imgseg.compression.qtd.codec import encode_within
from imgseg.io.read import read_stack
from imgseg.runtime.threads import thread_limit
from scripts.fuzz_qtd import resealed
from tests.compression.qtd import reference_decoder

GOLDEN = sorted(Path(__file__).parent.with_name("golden").glob("*.qtd"))
shapes = st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3, 4, 5, 9]))
pictures = arrays(st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4"]), shapes)
floats = arrays(st.sampled_from(["f2", "f4", "f8"]), st.tuples(*[st.integers(1, 14)] * 2))


def largest_error(data, pixels):
    return np.abs(decode_qtd(data).pixels.astype(int) - pixels).max()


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
    assert not decoded.pixels[pixels == 0].any()
    assert abs((decoded.pixels - pixels.astype(int)).mean()) <= 0.05 * bound
    assert np.array_equal(reference_decoder.decode(data), decoded)


def check_floats(pixels, bound, nodata=None):
    data = encode_qtd(Image(pixels, nodata=nodata), bound)
    decoded = decode_qtd(data).pixels
    assert decoded.dtype == pixels.dtype
    exact = ~np.isfinite(pixels) | (pixels == nodata) | (bound == 0)
    assert decoded[exact].tobytes() == pixels[exact].tobytes()
    assert np.array_equal(decoded == nodata, pixels == nodata)
    assert not decoded[pixels == 0].any()
    pairs = zip(decoded[~exact].tolist(), pixels[~exact].tolist(), strict=True)
    errors = [Fraction(ours) - Fraction(theirs) for ours, theirs in pairs]
    assert max(map(abs, errors), default=0) <= bound
    assert abs(sum(errors)) <= Fraction(bound) * len(errors) / 20
    return data, decoded


@given(floats, st.sampled_from([0, 5e-324, 1e-30, 1e-3, 0.5, 7.25, 1e30, 1e308]), st.booleans())
def test_the_bound_holds_for_any_floats(pixels, bound, has_nodata):
    data, decoded = check_floats(pixels, bound, float(pixels[0, 0]) if has_nodata else None)
    assert reference_decoder.decode(data).tobytes() == decoded.tobytes()


def terrain(random, side=96):
    return random.normal(size=(side, side)).cumsum(axis=0).cumsum(axis=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bound", [0, 1e-5, 0.01, 3])
def test_outliers_and_special_values_cost_little(dtype, bound, random):
    pixels = terrain(random).astype(dtype)
    plain, _ = check_floats(pixels, bound)
    pixels[:20, :30], pixels[60:, 70:], pixels[30:40, :9] = np.nan, -9999, 1e30
    pixels[50, 10:70:10] = np.inf, -np.inf, 1e9, -0.0, np.finfo(dtype).min, 1e-40
    pixels.view(f"u{pixels.itemsize}")[0, 0] += 5  # A NaN with a payload.
    data, _ = check_floats(pixels, bound, -9999)
    assert len(data) < 1.05 * len(plain) + 350


def test_a_percentage_is_of_the_range_of_the_measurements(random):
    pixels = random.uniform(100, 300, (40, 40))
    pixels[0, :5] = 100, 300, np.nan, np.inf, -9999
    image = Image(pixels, nodata=-9999)
    assert encode_qtd(image, "0.5%") == encode_qtd(image, 1)
    whole = pixels[1:].astype("i4")
    assert encode_qtd(whole, 2.9) == encode_qtd(whole, 2) == encode_qtd(whole, "1.2%")
    for wrong in ("much", "-1%", "101%", float("nan"), -1):
        with pytest.raises(OptionError, match="max_error"):
            encode_qtd(image, wrong)


@pytest.mark.parametrize(
    ("dtype", "scale", "fills"),
    [
        ("f4", 1e-9, [9.96921e36]),
        ("f4", 1, [-9999, -8888, 1e20]),
        ("f8", 1, [1e160]),
        ("i2", 1, [-32768, 32767]),
        ("u2", 1, [65535]),
    ],
)
@pytest.mark.parametrize("rows", [1, 30])
def test_undeclared_fill_values_set_neither_bound_nor_psnr(cli, random, dtype, scale, fills, rows):
    pixels = (random.uniform(100, 900, (40, 40)) * scale).astype(dtype)
    gaps = np.zeros(pixels.shape, bool)
    gaps[:rows] = random.random((rows, 40)) < 0.8
    pixels[gaps] = random.choice(fills, gaps.sum())
    np.save("filled.npy", pixels)
    ran = cli("compress filled.npy -m qtd --max-error 1% -o filled.qtd --json")
    assert "far from the other samples" in ran.err + ran.out
    assert 6.9 * scale < ran.row["max_error"] <= 8 * scale
    assert 40 < ran.row["psnr"] < (55 if dtype[0] == "f" else 90)
    decoded = decode_qtd("filled.qtd").pixels
    assert np.array_equal(decoded[gaps], pixels[gaps])
    assert np.abs(decoded.astype(float) - pixels).max() <= 8 * scale


def test_resampled_fill_values_are_left_out_of_the_range_and_of_max_bytes(random):
    pixels = random.uniform(100, 300, (40, 40))
    pixels[0, :2], pixels[1] = (100, 300), random.uniform(0.01, 1, 40) * 9.96921e36
    assert encode_qtd(pixels, "0.5%") == encode_qtd(pixels, 1)
    decoded = decode_qtd(encode_qtd(pixels, max_bytes=2500)).pixels
    assert np.abs(decoded - pixels).max() < 2


def test_max_bytes_is_met_where_the_outliers_are_the_data(random):
    pixels = random.uniform(0, 1e-9, (40, 40))
    pixels[:8] = random.uniform(100, 300, (8, 40))
    assert len(encode_qtd(pixels, max_bytes=600)) <= 600


def test_ordinary_data_has_no_outliers(random, photo):
    for pixels in (photo, terrain(random), random.poisson(0.3, (50, 50)), np.eye(9), [[0, 4, 9]]):
        low, high, outliers = measured_range([Image(np.array(pixels))])
        assert (low, high, outliers.size) == (np.min(pixels), np.max(pixels), 0)


@pytest.mark.parametrize("scale", [1e-290, 1e160, 8e307])
def test_psnr_does_not_depend_on_the_scale_of_float64(cli, random, scale):
    pixels, rows = random.uniform(-1, 1, (20, 20)), []
    for name, factor in (("plain", 1), ("scaled", scale)):
        np.save(name, pixels * factor)
        rows.append(cli(f"compress {name}.npy -m qtd --max-error 1% --json").row)
    assert rows[1]["max_error"] == pytest.approx(rows[0]["max_error"] * scale, abs=0, rel=1e-6)
    assert rows[1]["psnr"] == pytest.approx(rows[0]["psnr"], abs=0.1)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(("mean", "bound"), [(0.3, 1), (2, 2), (2, 8), (30, 20)])
def test_a_dark_micrograph_keeps_its_zeros_and_its_counts(dtype, mean, bound, random):
    pixels = random.poisson(mean, (60, 60, 3)).astype(dtype)
    pixels[:25] = 0
    decoded = decode_qtd(encode_qtd(pixels, bound)).pixels
    errors = decoded - pixels.astype(float)
    assert not decoded[pixels == 0].any()
    assert np.abs(errors).max() <= bound
    assert abs(errors[pixels != 0].mean()) < 0.05 * bound


def test_a_photo_at_a_large_bound_keeps_its_zeros_and_its_mean(astronaut):
    errors = decode_qtd(encode_qtd(astronaut, 12)).pixels - astronaut.astype(int)
    assert np.abs(errors).max() == 12
    assert (astronaut == 0).any()
    assert not errors[astronaut == 0].any()
    assert np.abs(errors.mean(axis=(0, 1))).max() < 0.05 * 12


def test_sparse_levels_cost_little_more_than_dense_ones(astronaut):
    grey = astronaut[:200, :200, 1]
    dense = len(encode_qtd(grey))
    for sparse in (grey * np.uint16(257), (grey * 16.37).astype("u2"), grey * np.float32(0.1)):
        data = encode_qtd(sparse)
        assert np.array_equal(decode_qtd(data), sparse)
        assert len(data) < 1.05 * dense + 300


def test_max_bytes_finds_a_bound_for_floats(random):
    pixels = terrain(random, 40).astype("f4")
    size = len(encode_qtd(pixels, 0.1))
    data = encode_qtd(pixels, max_bytes=size)
    assert len(data) <= size
    assert 0.08 < np.abs(decode_qtd(data).pixels - pixels).max() < 0.12


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_golden_files_decode_for_ever(path):
    wanted = np.load(path.with_suffix(".npz"))["pixels"]
    ours = read_stack(path) if "stack" in path.stem else decode_qtd(path)
    for pixels in (np.asarray(ours), reference_decoder.decode(path.read_bytes())):
        assert pixels.dtype == wanted.dtype
        assert (pixels.shape, pixels.tobytes()) == (wanted.shape, wanted.tobytes())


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


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_other_sample_types_are_refused(dtype):
    with pytest.raises(InputError, match="up to 32 bits"):
        encode_qtd(np.zeros((4, 4), dtype))


def test_damage_is_refused(photo):
    data = encode_qtd(photo, 4)
    huge = bytearray(data)
    struct.pack_into("<II", huge, 13, 100_000, 100_000)
    cases = [(data[:length], "truncated|not a .qtd") for length in (0, 8, 20, len(data) - 1)]
    cases += [
        (data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (data[:8] + b"\3" + data[9:], "version 3"),
        (bytes(huge), "`max_pixels`"),
        (resealed(data[:-200] + bytes(200), data), "tile is damaged"),
    ]
    for content, cause in cases:
        with pytest.raises(InputError, match=cause):
            decode_qtd(content)


def test_fuzzing_with_bounds_checked():
    command = [sys.executable, "-m", "scripts.fuzz_qtd", "600", "--only", "*rgb-*"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) > 450


@pytest.mark.parametrize("bound", [16, 32])
def test_a_photo_at_a_large_bound_is_unbiased_and_still_small(astronaut, bound):
    data = encode_qtd(astronaut, bound)
    errors = decode_qtd(data).pixels - astronaut.astype(int)
    assert np.abs(errors).max() <= bound
    assert not errors[astronaut == 0].any()
    assert np.abs(errors.mean(axis=(0, 1))).max() < 0.05 * bound
    assert len(data) < 0.7 * len(imagecodecs.jpegls_encode(astronaut, level=bound))


def nearly_blank(random, level, noise, slope):
    y, x = np.mgrid[:200, :260]
    return np.rint(random.normal(level + slope * (x + y) / 460, noise)).astype(np.uint16)


@pytest.mark.parametrize(
    ("level", "noise", "slope"), [(138.5, 2, 0), (300.5, 3, 0), (140, 2, 25), (1000, 3, 40)]
)
def test_a_nearly_blank_micrograph_beats_jpeg_ls(level, noise, slope, random):
    pixels = nearly_blank(random, level, noise, slope)
    data = encode_qtd(pixels, 8)
    errors = decode_qtd(data).pixels - pixels.astype(int)
    assert np.abs(errors).max() <= 8
    assert abs(errors.mean()) < 0.05 * 8
    assert len(data) < len(imagecodecs.jpegls_encode(pixels, level=8))


@pytest.mark.parametrize("nodata", [None, 0])
def test_the_closed_loop_keeps_outliers_and_zeros(nodata, random):
    pixels = nearly_blank(random, 138.5, 2, 0)[:100, :120]
    plain = len(encode_qtd(pixels, 8))
    pixels[5, 5], pixels[50, 60:62], pixels[70:74, 9:14] = 4001, 65535, 0
    data = encode_qtd(Image(pixels, nodata=nodata), 8)
    decoded, exact = decode_qtd(data).pixels, (pixels == 0) | (pixels > 4000)
    assert np.array_equal(decoded[exact], pixels[exact])
    assert largest_error(data, pixels) <= 8
    assert len(data) < plain + 200 < pixels.size / 16
    assert np.array_equal(reference_decoder.decode(data), decoded)


@pytest.mark.parametrize("direction", [1, -1])
def test_the_closed_loop_steers_out_the_bias_of_a_gradient(direction, random):
    """Predictions lag behind a smooth sky, which pulls the mean error toward the bound."""
    y, x = np.mgrid[:160, :96]
    sky = 128 + direction * (y / 3 + x / 20)[..., np.newaxis] * (1, 0.7, 0.4)
    pixels = np.rint(random.normal(sky, 1)).astype(np.uint8)
    data = encode_qtd(pixels, 8)
    errors = decode_qtd(data).pixels - pixels.astype(int)
    assert np.abs(errors).max() <= 8
    assert np.abs(errors.mean(axis=(0, 1))).max() < 0.05 * 8
    assert len(data) < 0.8 * len(encode_qtd(pixels.astype(np.int16), 8))  # This is open-loop.
    assert np.array_equal(reference_decoder.decode(data), decode_qtd(data))


@pytest.mark.parametrize("bound", [0, 2, 8])
def test_the_encoder_knows_what_its_file_decodes_to(bound, photo, random):
    for pixels in (photo, nearly_blank(random, 138.5, 2, 0)[..., np.newaxis]):
        data, _, decoded = encode_within(Image(pixels), bound, None)
        assert data == encode_qtd(pixels, bound)
        assert np.array_equal(decoded[0], decode_qtd(data))
