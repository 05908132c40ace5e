"""Scribbles as paint programs save them."""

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
