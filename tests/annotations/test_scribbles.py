"""Scribbles as paint programs save them."""

import imagecodecs
import numpy as np
import PIL.Image
import pytest

import imgseg


@pytest.mark.parametrize(
    ("palette", "wanted"),
    [
        ([0, 0, 0, 128, 0, 0, 0, 128, 0], [0, 1, 2]),  # A mask: its indices count.
        ([0, 0, 0, 255, 0, 0, 0, 255, 0], [0, 2, 1]),  # Red and green strokes: the colours count.
    ],
)
def test_cutout_scribbles_in_a_palette_png(tmp_path, palette, wanted):
    picture = PIL.Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    picture.putpalette(palette)
    picture.save(tmp_path / "marks.png")
    assert imgseg.read_markers(tmp_path / "marks.png", sides=True).tolist() == [wanted]


@pytest.mark.parametrize("channels", [3, 4])
def test_scribbles_saved_at_16_bits_equal_those_at_8(channels):
    strokes = np.array([[(0, 0, 0, 0), (0, 255, 0, 255), (255, 0, 0, 255), (0, 0, 255, 255)]])
    file = imagecodecs.png_encode((257 * strokes[..., :channels]).astype(np.uint16))
    assert imgseg.read_markers(file).tolist() == [[0, 0x00FF00, 0x0000FF, 0xFF0000]]
    assert imgseg.read_markers(file, sides=True).tolist() == [[0, 1, 2, 0xFF0000]]
