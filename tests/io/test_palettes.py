import numpy as np
import PIL.Image
import pytest

from imgseg import InputError, read_palette
from imgseg.io.palettes import encode_palette

COLOURS = np.array([[255, 136, 0], [0, 0, 0], [250, 202, 222]], np.uint8)


@pytest.mark.parametrize("extension", ["gpl", "hex", "json", "png", "pal", "act"])
def test_what_is_written_reads_back(extension, tmp_path):
    path = tmp_path / f"p.{extension}"
    path.write_bytes(encode_palette(COLOURS, np.full(3, 1 / 3), "two\nlines", extension))
    assert np.array_equal(read_palette(path), COLOURS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.hex", "ff8800\n000000\nfacade"),
        ("p.HEX", "\ufeff#FF8800\r\n\r\n  #000000  \r\n#FACADE\r\n"),
        ("p.hex", "# my colours\n#warm ones\n; a\n// b\n#f80 ; orange\n000\rfacade pink\n#\n"),
        ("p.txt", "0xff8800,\n#000000,\n#facade\nff8800\n"),
        (
            "p.gpl",
            "\ufeffGIMP Palette\r\nName: é\r\nColumns: 4\r\n"
            "#1 x\r\n255 136 0\tA\r\n\r\n 0 0 0\r\n250\t202\t222 9",
        ),
        ("p.pal", "\ufeffJASC-PAL\r\n0100\r\n3\r\n255 136 0\r\n0 0 0 255\r\n250\t202 222\r\n\r\n"),
        ("p.json", '\ufeff["#FF8800", [0, 0, 0], "facade"]'),
    ],
)
def test_files_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert np.array_equal(read_palette(tmp_path / name), COLOURS)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.hex", "ff8800\n\n#ff88\n", "line 3"),
        ("p.hex", "ff8800\n#ff00zz\n", "line 2"),
        ("p.hex", "ff8800\n#gg0000\n", "line 2"),
        ("p.hex", "ff8800 000000\n", "line 1"),
        ("p.hex", "255 128 0\n", "line 1"),
        ("p.txt", "FFff8800\n", "line 1"),
        ("p.gpl", "GIMP Palette\n1 2 3\n1 2 256\n", "line 3"),
        ("p.gpl", "GIMP Palette\n1 2\n", "line 2"),
        ("p.json", '["#000000",\n oops]', "line 2"),
        ("p.json", '["#000000", 123456]', "colour 2"),
        ("p.pal", "JASC-PAL\n0100\n2\n1 2 3\n", "line 3: the count"),
        ("p.pal", "JASC-PAL\n0100\n1\n1 2\n", "line 4"),
        ("p.pal", "RIFF", "RIFF palette"),
        ("p.act", "x" * 700, "768 or 772"),
        ("p.hex", "# nothing\n", "0 colours"),
        ("p.hex", "\n".join(f"{n:06x}" for n in range(257)), "257 colours"),
    ],
)
def test_a_bad_line_is_named(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_palette(tmp_path / name)


def test_alpha_is_kept(tmp_path):
    (tmp_path / "p.hex").write_text("ff880080\n000000\n")
    (tmp_path / "p.gpl").write_text("GIMP Palette\nChannels: RGBA\n255 136 0 128 a\n0 0 0 255 b\n")
    for name in ("p.hex", "p.gpl"):
        assert read_palette(tmp_path / name).tolist() == [[255, 136, 0, 128], [0, 0, 0, 255]]


def test_adobes_table_with_and_without_its_ending(tmp_path):
    table = bytes([1, 2, 3, 4, 5, 6]).ljust(768, b"\0")
    for ending, expected in (
        (b"", [[1, 2, 3], [4, 5, 6], [0, 0, 0]]),
        (b"\0\2\xff\xff", [[1, 2, 3], [4, 5, 6]]),
        (b"\0\2\0\1", [[1, 2, 3, 255], [4, 5, 6, 0]]),
    ):
        (tmp_path / "p.act").write_bytes(table + ending)
        assert read_palette(tmp_path / "p.act").tolist() == expected


def test_every_colour_keeps_its_index(tmp_path):
    expected = [[0, 0, 0], [0, 0, 0], [255, 255, 255], [255, 0, 0]]
    (tmp_path / "p.hex").write_text("000\n000\nfff\nf00\n000")
    picture = PIL.Image.fromarray(np.array([[3, 0]], np.uint8))
    picture.putpalette(np.ravel(expected).tolist())
    picture.save(tmp_path / "p.png")
    for name in ("p.hex", "p.png"):
        assert read_palette(tmp_path / name).tolist() == expected


def test_a_name_holds_no_control_codes():
    text = encode_palette(COLOURS, np.full(3, 1 / 3), "a\x1b[31m\x9bé\x07", "gpl").decode()
    assert text.splitlines()[1] == "Name: a [31m é"
