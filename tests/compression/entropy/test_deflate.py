"""Our deflate encoder, against zlib's decoder and libdeflate's best."""

import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgseg.compression.entropy import deflate
from imgseg.compression.entropy.deflate import deflate_at, deflate_runs
from imgseg.compression.entropy.huffman import SYMBOLS, best_code
from imgseg.compression.palette.options import EFFORT

RUN = st.tuples(st.integers(0, 3) | st.integers(0, 255), st.integers(1, 5) | st.integers(250, 800))


@given(st.lists(RUN, min_size=1, max_size=40), st.integers(1, 4), st.integers(1, 2))
def test_zlib_reads_any_runs(runs, rows, passes):
    values, lengths = zip(*runs, strict=True)
    lines = np.tile(np.repeat(np.array(values, np.uint8), lengths), (rows, 1))
    assert zlib.decompress(deflate_runs(lines, passes)) == lines.tobytes()


@pytest.mark.parametrize("width", [32_767, 32_768, 32_769])
def test_matches_reach_the_end_of_the_window_and_cross_parts(width, random, monkeypatch):
    monkeypatch.setattr(deflate, "_PART_BYTES", 40_000)
    lines = np.tile(random.integers(0, 256, width, np.uint8), (3, 1))
    stream = deflate_runs(lines, 1)
    assert zlib.decompress(stream) == lines.tobytes()
    assert (len(stream) < 1.1 * width) == (width <= 32_768)


def test_codes_are_complete_and_at_most_fifteen_bits():
    counts = np.zeros(SYMBOLS, int)
    counts[230:257] = 2 ** np.arange(27)
    widths = best_code(counts).words.widths[:286]
    assert widths.max() == 15
    assert (0.5 ** widths[widths > 0]).sum() == 1


def test_a_drawing_is_smaller_than_by_libdeflate():
    y, x = np.indices((200, 500))
    lines = (np.clip(60 - np.abs(np.hypot(x - 250, y - 100) - 70) * 25, 0, 40)).astype(np.uint8)
    lines[:, ::90] = lines[::50] = 99
    assert len(deflate_runs(lines, 2)) <= len(imagecodecs.deflate_encode(lines, level=12))


@pytest.mark.parametrize("effort", [EFFORT, 10])
def test_small_data_is_never_larger_than_by_libdeflate(effort, astronaut):
    lines = astronaut[:128, :129, 1] // 4
    stream = deflate_at(effort, lines)
    assert zlib.decompress(stream) == lines.tobytes()
    assert len(stream) <= len(imagecodecs.deflate_encode(lines, level=12))
