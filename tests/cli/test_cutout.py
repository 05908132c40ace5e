import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

import imgseg
from imgseg.segmentation.cutout.foreground import cutout
from imgseg.segmentation.cutout.matting import matte
from tests.helpers import files_under, save

LEFT, RIGHT = np.zeros((2, 60, 100), bool)
LEFT[15:45, 10:40], RIGHT[20:50, 60:90] = True, True


def opened(path):
    with PIL.Image.open(path) as picture:
        return np.asarray(picture)


@pytest.fixture
def pixels(cli):
    pixels = np.full((60, 100, 3), 240, np.uint8)
    pixels[LEFT], pixels[RIGHT] = (200, 30, 30), (30, 60, 190)
    save("in/a.png", pixels)
    return pixels


def test_it_writes_what_python_gives(cli, photo):
    save("a.png", photo)
    hints = {"box": (20, 0, 70, 60), "keep": [(40, 25), (42, 30)], "drop": [(22, 50)]}
    line = "cutout a.png --box 20,0,70,60 --keep 40,25 --keep 42,30 --drop 22,50 --json"
    row, mask = cli(line, "--export", "cutout,mask,overlay").row, cutout(photo, **hints)
    assert row["outputs"] == ["a.cutout.png", "a.mask.png", "a.overlay.png"]
    assert row["area"] == mask.sum()
    assert np.array_equal(opened("a.mask.png"), 255 * mask)
    assert np.array_equal(opened("a.cutout.png"), matte(photo, mask, **hints))


def test_a_folder_with_no_hint_is_cropped_scored_and_resumed(cli, pixels):
    save("in/deep/b.png", pixels[:, :50])
    save("in/flat.png", pixels[:9])
    for name, truth in (("a", LEFT | RIGHT), ("deep/b", LEFT[:, :50]), ("flat", LEFT[:9])):
        save(f"truth/{name}.png", truth)
    ran = cli("cutout in -d out --crop --truth truth --json")
    rows = {row.get("input"): row for row in ran.rows}
    assert ran.status == 1
    assert "nothing stands out" in rows["in/flat.png"]["error"]
    assert (rows[None]["done"], rows[None]["iou"]) == (2, 1)
    assert rows["in/a.png"]["box"] == [10, 15, 90, 50]
    assert files_under("out") == ["a.cutout.png", "deep/b.cutout.png"]
    assert opened("out/deep/b.cutout.png").shape == (30, 30, 4)
    assert cli("cutout in -d out --skip-existing --json").rows[-1]["skipped"] == 2


def test_iou_is_with_the_object_that_was_meant(cli, pixels):
    truth = (LEFT + 2 * RIGHT).astype(np.uint8)
    truth[15:45, 10:16], truth[15:45, 16:19] = 0, 128
    save("truth.png", truth)
    line = "cutout in/a.png --box 5,10,45,50 --truth truth.png --export none --json"
    assert cli(line).row["iou"] == pytest.approx(24 / 30 - 0.1)
    row = cli(line, "--ignore", 128, "--scores", "boundaries").row
    assert row["iou"] == pytest.approx(21 / 27)
    assert 0 < row["boundary_f"] < 1


def brushed(background):
    """A green and a red stroke with soft edges, on black or on transparency."""
    strokes = np.zeros((60, 100, 3))
    strokes[26:34, 16:34, 1] = strokes[30:38, 66:84, 0] = 255
    soft = np.rint(ndimage.gaussian_filter(strokes, (0.7, 0.7, 0))).astype(np.uint8)
    if background == "black":
        return soft
    return np.dstack([np.uint8(255) * (soft > 0), soft.max(axis=2)])


@pytest.mark.parametrize("background", ["black", "clear"])
def test_scribbles_as_a_paint_program_saves_them(cli, pixels, background):
    save("marks/a.png", brushed(background))
    assert cli("cutout in --markers marks --export mask -d out").status == 0
    assert np.array_equal(opened("out/a.mask.png"), 255 * LEFT)
    assert cli("segment in --markers marks -d out").status == 0
    labels = imgseg.read_labels("out/a.labels.png")
    assert set(np.unique(labels)) == {0x00FF00, 0x0000FF}
    assert (labels[30, 20], labels[35, 70]) == (0x00FF00, 0x0000FF)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_segment_grows_scribbles_into_their_numbers(cli, pixels, mode):
    markers = np.zeros(LEFT.shape, np.uint8)
    markers[30, 20:30], markers[30, 70:80], markers[5, 10:90] = 9, 4, 200
    PIL.Image.fromarray(markers).convert(mode).save("a_marks.png")
    row = cli("segment in/a.png --markers {stem}_marks.png -o labels.png --json").row
    assert row["segments"] == 3
    assert np.array_equal(imgseg.read_labels("labels.png"), np.select([LEFT, RIGHT], [9, 4], 200))


def test_any_label_map_can_be_cut_out(cli, pixels):
    save("labels.png", np.uint8(7) * RIGHT)
    assert cli("export labels.png --image in/a.png --export cutout -o b.png").status == 0
    assert np.array_equal(opened("b.png")[..., 3], 255 * RIGHT)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cutout --box 1,2,3", 2, "X0,Y0,X1,Y1"),
        ("cutout --keep 5,x", 2, "X,Y"),
        ("cutout --box 40,10,5,50", 2, "--box 40,10,5,50 is empty"),
        ("cutout --keep 5,5 --drop 5,5", 2, "both kept and dropped"),
        ("cutout --box 5,10,45,50 --keep 70,30", 2, "outside --box"),
        ("cutout --keep 30,70", 1, "--keep 30,70 is outside the picture, which is 100×60"),
        ("cutout --markers marks.jpg", 1, "JPEG"),
        ("cutout --markers in/a.png", 1, "another value"),
        ("cutout --crop --export mask", 2, "--export cutout"),
        ("cutout -o a.gif", 2, ".png"),
        ("segment --markers marks.jpg -k 3", 2, "combined with -k"),
        ("segment --markers marks.jpg -m kmeans", 2, "-m merge"),
    ],
)
def test_mistakes_get_one_line_and_no_file(cli, pixels, line, status, words):
    save("marks.jpg", pixels)
    assert cli(line, "in/a.png").refused(status, words)
    assert files_under(".") == ["in/a.png", "marks.jpg"]


@pytest.mark.parametrize("export", ["yolo", "labels --grey"])
def test_training_files_refuse_colours_as_classes_and_the_remedy_works(cli, pixels, export):
    strokes = np.uint8(255) * (brushed("black") > 127)
    save("marks.png", strokes)
    line = f"segment in/a.png --markers marks.png --export {export} -d out --json"
    assert cli(line).refused(1, "--markers has the class 65,280", "indexed PNG")
    indexed = PIL.Image.fromarray(strokes[..., 0] // 255 + strokes[..., 1] // 127)
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    indexed.save("marks.png")
    assert cli(line).row["segments"] == 2
