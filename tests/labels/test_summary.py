"""`--summary`, `--pixel-size`, and the class of each row of the table of regions."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgseg
from imgseg.core.metadata import PixelSize
from tests.helpers import GEOTAGS, halves, nodata, read_table, save


def stripes():
    """A quarter of it is bright, in two patches."""
    pixels = np.zeros((32, 32), np.uint8)
    pixels[:, 4:8] = pixels[:, 20:24] = 200
    return pixels


def test_every_picture_has_a_row_with_the_same_columns(cli):
    save("in/a.png", halves(0, 2))
    save("in/b.png", halves(0, 0))
    save("in/c.png", halves(1, 2))
    Path("names.txt").write_text("_background_\nleaf\nspot\nrust\n")
    assert cli("export in --names names.txt --summary s.csv --pixel-size 0.5mm").status == 0
    rows = read_table("s.csv")
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    assert list(columns)[:4] == ["input", "frame", "count", "area"]
    assert columns["count"] == ["1", "0", "2"]
    assert columns["area_leaf"] == ["0", "0", "512"]
    assert columns["percent_spot"] == ["50.0", "0.0", "50.0"]
    assert columns["area_rust"] == ["0"] * 3
    assert columns["physical_area_spot"] == ["128.0", "0.0", "128.0"]
    assert (columns["unit"], columns["physical_area"]) == (["mm"] * 3, ["256.0"] * 3)


@pytest.mark.parametrize("background", ["0 _background_", "1 Background", "1 backdrop"])
def test_a_share_of_the_foreground_leaves_out_the_background(cli, background):
    labels = np.full((8, 8), int(background[0]), np.uint8)
    save("in/empty.png", labels)
    labels[:2], labels[0, :4] = 2, 3
    save("in/leaf.png", labels)
    Path("names.txt").write_text(f"{background}\n2 leaf\n3 lesion\n")
    assert cli("export in --names names.txt --summary s.csv").status == 0
    empty, leaf = read_table("s.csv")
    assert list(leaf.items())[-2:] == [
        ("foreground_percent_leaf", "75.0"),
        ("foreground_percent_lesion", "25.0"),
    ]
    assert (leaf["percent_lesion"], empty["foreground_percent_lesion"]) == ("6.25", "")


def test_missing_pixels_are_no_part_of_a_percentage(cli):
    labels = halves(0, 7)
    labels[:16, :16] = 255
    tifffile.imwrite("a.tif", labels, extratags=[*GEOTAGS, *nodata(255)])
    assert cli("export a.tif --summary s.csv --csv t.csv").status == 0
    [row], [region] = read_table("s.csv"), read_table("t.csv")
    assert (row["count"], row["area"], row["percent_object"]) == ("1", "768", "66.66667")
    assert float(row["physical_area_object"]) == pytest.approx(float(region["physical_area"]))
    assert imgseg.summary("a.tif")["percent_object"] == pytest.approx(200 / 3)


def test_a_picture_without_data_has_no_percentage():
    found = imgseg.segment(np.full((4, 4), np.nan), "qtd")
    assert imgseg.summary(found) == {
        "count": 0, "area": 0, "area_object": 0, "percent_object": None
    }  # fmt: skip


@pytest.mark.parametrize("by_markers", [True, False])
def test_patches_keep_their_class(cli, by_markers):
    markers = np.zeros((32, 32), np.uint8)
    markers[9, [1, 12, 28]], markers[9, [5, 21]] = 1, 2
    save("a.png", stripes())
    save("m.png", markers)
    Path("names.txt").write_text("_background_\nrock\n=vein\n")
    how = "--markers m.png --names names.txt" if by_markers else "-m kmeans -k 2"
    dark, bright = ("rock", "=vein") if by_markers else "12"
    line = f"segment a.png {how} --connected --csv t.csv --summary s.csv --export geojson"
    assert cli(line).status == 0
    rows, [summary] = read_table("t.csv"), read_table("s.csv")
    assert [row["class_id"] for row in rows] == list("12121")
    assert rows[1]["class"] == "'" * by_markers + bright  # A spreadsheet must not run it.
    features = json.loads(Path("a.geojson").read_text())["features"]
    assert [each["properties"]["class"] for each in features] == [dark, bright] * 2 + [dark]
    assert (summary["count"], summary[f"count_{bright}"]) == ("5", "2")
    assert summary[f"percent_{bright}"] == "25.0"
    options = {"markers": markers} if by_markers else {"method": "kmeans", "k": 2}
    found, names = imgseg.segment(stripes(), connected=True, **options), {1: dark, 2: bright}
    assert list(imgseg.measure(found, names=names)["class"]) == [dark, bright] * 2 + [dark]
    in_python = {key: str(value) for key, value in imgseg.summary(found, names=names).items()}
    assert in_python.items() <= summary.items()


def test_notices_of_classes_that_mislead(cli):
    markers = np.zeros((32, 32), np.uint8)
    markers[9, 1], markers[9, 5], markers[31, 31] = 1, 2, 3
    pixels = stripes().astype(np.float32)
    pixels[30:] = np.nan
    save("in/a.tif", pixels)
    save("in/b.tif", pixels)
    save("m.png", markers)
    one = cli("segment in/a.tif --markers m.png --export none").err
    assert "lacks class 3" in one
    assert "train" not in one
    assert "imgseg train" in cli("segment in --markers m.png --export none").err
    line = "segment in -m kmeans -k 2 --export none --summary s.csv"
    assert "--shared-centers" in cli(line).err
    assert not cli(f"{line} --shared-centers").err


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *((f"0.5{unit}", (0.5, 0.5, "µm")) for unit in ("um", " µm", "μm", " microns", "um/px")),
        ("250nm", (250, 250, "nm")),
        ("1e-2 mm", (0.01, 0.01, "mm")),
        (".5x2um", (0.5, 2, "µm")),
        ("1mm × 2cm", (1, 20, "mm")),
    ],
)
def test_pixel_sizes_as_people_type_them(text, size):
    assert PixelSize.parse(text) == size


@pytest.mark.parametrize("text", ["0.5", "um", "0um", "-1um", "0,5um", "1e999m", "2px", "1x2", 0.5])
def test_bad_pixel_sizes(text):
    with pytest.raises(imgseg.OptionError, match="a length with its unit"):
        imgseg.measure([[1]], pixel_size=text)


def test_a_given_pixel_size_is_kept_by_the_labels_and_replaces_a_files_own(cli):
    save("a.png", stripes())
    assert not cli("segment a.png -m kmeans -k 2 --pixel-size 0.5x2um --csv t.csv").err
    assert read_table("t.csv")[1]["physical_area"] == "256"
    assert imgseg.read_image("a.labels.tif").metadata.pixel_size == (0.5, 2, "µm")
    assert "own 0.5×2 µm" in cli("export a.labels.tif --pixel-size 3nm --csv t.csv").err
    assert read_table("t.csv")[1]["physical_area"] == "2304"
    assert imgseg.measure("a.labels.tif", pixel_size="3nm")["physical_area"][1] == 2304
    tifffile.imwrite("b.tif", stripes(), imagej=True, resolution=(1, 1), metadata={"unit": "mm"})
    assert "own 1 mm" in cli("export a.labels.tif --image b.tif --csv t.csv").err
    assert [read_table("t.csv")[1][key] for key in ("physical_area", "unit")] == ["256", "µm"]
    cli("export a.labels.tif --image b.tif --pixel-size 3nm --csv t.csv")
    assert read_table("t.csv")[1]["physical_area"] == "2304"
    tifffile.imwrite("map.tif", stripes(), extratags=GEOTAGS)
    assert "not used" in cli("export map.tif --pixel-size 3nm --csv t.csv").err
    assert read_table("t.csv")[0]["unit"] == "m"


def test_the_terminal_shows_the_count_and_size_of_objects(cli):
    y, x = np.mgrid[:96, :96] % 32 - 16
    save("a.png", (np.hypot(x, y) < 8) * np.uint8(200))
    line = "segment a.png -m objects --export none --no-silhouette"
    heading, row = cli(f"{line} --pixel-size 2um --csv t.csv").out.splitlines()[:2]
    assert heading.split() == ["input", "count", "median", "area", "seconds"]
    median = np.median([float(each["physical_area"]) for each in read_table("t.csv")])
    assert row.split()[1:4] == ["9", f"{median:g}", "µm²"]


def test_two_tables_cannot_share_a_file(cli):
    save("a.png", stripes())
    assert cli("export a.png --csv t.csv --summary t.csv").refused(2, "t.csv")
