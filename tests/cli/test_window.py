"""`--window` gives what cropping the file would, in the coordinates of the whole picture."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgseg
from tests.helpers import GEOTAGS, halves, read_table, save

WINDOW, INSIDE = (7, 5, 80, 60), np.s_[5:60, 7:80]
FLAG = "--window 7,5,80,60"


@pytest.mark.parametrize("method", ["merge", "qtd", "kmeans", "objects"])
def test_a_method_sees_only_the_window(cli, photo, method):
    dim = photo.astype(np.uint16)
    dim[60:] = 65535  # A data bar, which would set the contrast.
    truth = (photo[..., 0] > 128).astype(np.uint8)
    tifffile.imwrite("a.tif", dim)
    tifffile.imwrite("b.tif", dim[INSIDE])
    save("a.png", truth)
    save("b.png", truth[INSIDE])
    line = f"-m {method} --json --export labels"
    whole = cli(f"segment a.tif {FLAG} --truth a.png --summary a.csv {line}").row
    cropped = cli(f"segment b.tif --truth b.png --summary b.csv {line}").row
    assert (whole["height"], whole["width"]) == photo.shape[:2]
    for key in set(whole) - {"input", "outputs", "seconds", "width", "height"}:
        assert whole[key] == cropped[key], key
    expected = np.zeros(photo.shape[:2], int)
    expected[INSIDE] = imgseg.read_labels("b.labels.tif")
    assert np.array_equal(imgseg.read_labels("a.labels.tif"), expected)
    assert np.array_equal(imgseg.segment(dim, method, window=WINDOW), expected)
    assert read_table("a.csv")[0] | {"input": "b.tif"} == read_table("b.csv")[0]


def test_tables_and_polygons_keep_their_place(cli):
    pixels = np.zeros((30, 40), np.uint8)
    pixels[8:12, 14:20] = pixels[16:20, 26:35] = 200
    tifffile.imwrite("a.tif", pixels, extratags=GEOTAGS)
    line = "segment a.tif -m kmeans -k 2 --connected --window 10,5,30,25"
    assert cli(f"{line} --csv t.csv --export geojson").status == 0
    _, inner, cut = rows = read_table("t.csv")
    assert [inner[key] for key in ("x", "y", "map_x")] == ["14", "8", "500170"]
    assert (inner["touches_border"], cut["touches_border"], cut["width"]) == ("false", "true", "4")
    features = json.loads(Path("a.geojson").read_text())["features"]
    assert [str(each["properties"]["touches_border"]).lower() for each in features] == [
        row["touches_border"] for row in rows
    ]
    assert [500140, 4099920] in features[1]["geometry"]["coordinates"][0]


def test_every_picture_has_the_size_of_the_input(cli, photo):
    save("a.png", photo)
    save("t.png", (photo[..., 0] > 128).astype(np.uint8))
    kinds = "labels,overlay,mean,mask,depth,disagreement,cutout,dendrogram"
    *pictures, _ = cli(f"segment a.png {FLAG} --truth t.png --export {kinds} --json").row["outputs"]
    assert {imgseg.read_image(each).shape[:2] for each in pictures} == {photo.shape[:2]}


def test_markers_and_mask_are_those_of_the_whole_picture(cli):
    markers = np.zeros((32, 32), np.uint8)
    markers[10, 5], markers[10, 25], markers[30, 30] = 1, 2, 3
    mask = np.ones_like(markers)
    mask[4] = 0
    save("a.png", halves(0, 200))
    save("m.png", markers)
    save("k.png", mask)
    Path("names.txt").write_text("_background_\nleft\nright\nbar\n")
    ran = cli("segment a.png --markers m.png --mask k.png --names names.txt --window 2,2,30,20")
    assert "lacks class bar" in ran.err
    expected = np.zeros((32, 32), int)
    expected[2:20, 2:30] = (halves(1, 2) * mask)[2:20, 2:30]
    assert np.array_equal(imgseg.read_labels("a.labels.png"), expected)
    found = imgseg.segment(halves(0, 200), markers=markers, mask=mask, window=(2, 2, 30, 20))
    assert np.array_equal(found, expected)


def test_bad_windows(cli):
    save("a.png", halves(0, 200))
    for text in ("1,2,3", "0,0,1.5,9", "-1,0,9,9", "a,b,c,d"):
        assert cli(f"segment a.png --window={text}").refused(2, "--window takes X0,Y0,X1,Y1")
    assert cli("segment a.png --window 9,9,5,5").refused(2, "is empty")
    assert cli("segment a.png --window 32,0,40,9").refused(1, "outside the 32×32 picture")
    assert "so it is clipped to 0,0,32,9" in cli("segment a.png -m qtd --window 0,0,99,9").err
