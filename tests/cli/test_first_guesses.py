"""What new users type works, or gets one line that names the remedy."""

from pathlib import Path

import numpy as np
import pytest

import imgseg
from tests.helpers import save


@pytest.fixture
def files(cli, photo):
    save("a.png", photo)
    save("x.jpg", photo, quality=50)


pytestmark = pytest.mark.usefixtures("files")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("help", "--help"),
        ("help segment", "segment --help"),
        ("-V", "--version"),
        ("segment a.png -m quadtree -o -", "segment a.png -m qtd -o -"),
        ("segment a.png -m k-means -o -", "segment a.png -m kmeans -o -"),
        ("segment a.png --colors 5 -o -", "segment a.png -m kmeans -k 5 -o -"),
        ("segment a.png --colors=5 -m merge -o -", "segment a.png -k 5 -o -"),
        ("compress a.png -m quadtree -o -", "compress a.png -m qtd -o -"),
    ],
)
def test_other_spellings(cli, typed, meant):
    ran = cli(typed)
    assert ran.status == 0
    assert ran.stdout == cli(meant).stdout != b""


def test_other_spellings_in_compare_and_python(cli, photo):
    rows = cli("compare a.png -m quadtree,k-means -t 9 --colors 2 --no-silhouette --json").rows
    assert [row["method"] for row in rows] == ["qtd", "kmeans"]
    assert imgseg.compare(photo, [9], methods=["quadtree"], silhouette=False)[0]["method"] == "qtd"
    assert np.array_equal(imgseg.segment(photo, "k-means"), imgseg.kmeans(photo))


@pytest.mark.parametrize(
    ("typed", "remedy"),
    [
        ("x.jpg -d out", "imgseg segment x.jpg -d out"),
        ("a.qtd", "imgseg decompress a.qtd"),
        ("resize a.png", "ImageMagick"),
        ("compress a.png --resize 50", "ImageMagick"),
        ("segment x.jpg -o dir/", "use -d dir/"),
        ("segment x.jpg -o dir", "folder with -d"),
        ("segment x.jpg -o x2.jpg", "--export overlay"),
        ("segment x.jpg --format jpg", "--export overlay"),
        ("segment x.jpg -o x.svg", "VTracer"),
        ("compress x.jpg -o small.jpg", ".png, .gif or .webp. imgseg does not recompress JPEG"),
        ("compress a.png --format jpeg", "MozJPEG"),
        ("compress a.png -o x.svg", "VTracer"),
        ("compare a.png --report r.png", "use .html or .htm. For a figure, give --plot"),
        ("compare a.png --plot r.html", "For a web page, give --report"),
        ("cutout a.png --background nocolour", "--background must be a colour"),
    ],
)
def test_wrong_usage_names_the_remedy(cli, typed, remedy):
    assert cli(typed).refused(2, remedy)
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "x.jpg"]


@pytest.mark.parametrize(("last", "remedy"), [("out.png", "-o out.png"), ("out", "-d out")])
def test_an_output_without_its_flag(cli, last, remedy):
    ran = cli(f"compress a.png {last}")
    assert ran.status == 1
    assert f"{last}: no such file or directory; to write the output there, use {remedy}" in ran.err
    assert "a.png is written to a.min.png" in ran.err
    assert Path("a.min.png").exists()
    assert "is written" not in cli(f"compress a.png {last}").err  # It is not replaced.


@pytest.mark.parametrize("line", ["compare a.png --report r", "segment a.png --csv t"])
def test_a_folder_is_suggested_only_in_place_of_an_output_file(cli, line):
    ran = cli(line)
    assert ran.refused(2, "has no extension")
    assert "-d" not in ran.err


def test_a_jpeg_that_grows_names_the_tools_for_it(cli):
    told = cli("compress x.jpg").err
    assert "larger than the input" in told
    assert "MozJPEG" in told


def test_skipped_jpeg_and_webp_files_are_counted(cli, photo):
    for name in ("a.png", "b.jpg", "deep/c.JPEG", "d.webp"):
        save(f"site/{name}", photo)
    told = cli("compress site --in-place").err
    assert "left out 2 JPEG files in site" in told
    assert "left out 1 WebP file in site" in told


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_cutout_goes_on_a_colour_and_a_jpeg_on_white(cli, dtype):
    white = np.iinfo(dtype).max
    pixels = np.full((48, 64, 3), 30, dtype) * dtype(white // 255)
    pixels[12:36, 16:48] = white, 0, 0
    imgseg.write_image("red.png", pixels)
    assert cli("cutout red.png --box 12,8,52,40 -o cut.jpg").status == 0
    shown = np.asarray(imgseg.read_image("cut.jpg"), int)
    assert np.abs(shown[[2, 24], 32] - [(255, 255, 255), (255, 0, 0)]).max() < 12
    assert cli("cutout red.png --box 12,8,52,40 --background #0000ff -o cut.png").status == 0
    shown = np.asarray(imgseg.read_image("cut.png"))
    assert shown[[2, 24], 32].tolist() == [[0, 0, white], [white, 0, 0]]
    box = 12, 8, 52, 40
    assert np.array_equal(
        imgseg.matte(pixels, imgseg.cutout(pixels, box), box, background="blue"), shown
    )


def test_a_soft_edge_blends_with_the_background_and_data_becomes_a_picture():
    pixels = np.repeat([[255] * 8 + [127] + [0] * 8], 8, axis=0)
    for data in (pixels.astype(np.uint8), pixels / 255):
        shown = np.asarray(imgseg.matte(data, pixels < 128, background="lime"), int)
        assert np.abs(shown[0, 7:10] - [(0, 255, 0), (0, 127, 0), (0, 0, 0)]).max() <= 1
