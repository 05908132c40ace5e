"""Recognising annotation files, and refusing bad ones."""

import base64
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as coco

import imgseg
from imgseg import InputError, OptionError, read_labels, write_polygons
from tests.annotations.helpers import (
    BLANK,
    SIZE,
    box,
    data_set,
    labelme,
    read,
    write_json,
)

# pycocotools decodes through a class that predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_the_same_however_it_was_saved(encoding):
    content = labelme(box("żółw", 1, 1, 4, 3), box("a", 3, 2, 6, 5))
    text = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    assert np.array_equal(read_labels(text.encode(encoding)), read(content))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"shapes": [', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[" * 10**6, "nested too deeply|not valid JSON"),
        ('{"shapes": "é"}'.encode("cp1252"), "not UTF-8"),
        ({"some": "settings"}, "not labelme, COCO or GeoJSON"),
        ([{"image_id": 1}], "not labelme, COCO or GeoJSON"),
        ([{"image_id": 1, "category_id": 1, "score": 1}], "COCO results list.*pycocotools"),
        ({"shapes": 3}, "not valid labelme"),
        (labelme({"label": "a"}), "lacks the key 'points'"),
        (labelme({"label": "a", "points": [[1, 2], [3]]}), "not valid labelme"),
        (labelme(box("a", 0, 0, 1e300, 1)), "coordinate"),
        (labelme(box("a", 0, 0, None, 1)), "coordinate"),
        (labelme(box("9" * 30, 0, 0, 1, 1)), "not valid labelme"),
        (labelme(box("a", 0, 0, 1, 1) | {"shape_type": "cuboid"}), "cuboid"),
        (labelme(box("a", 0, 0, 1, 1) | {"shape_type": "mask", "mask": "AAAA"}), "not an image"),
        (labelme(size=(10**6, 10**6)), "max_pixels"),
        (labelme(size=(-1, 5)), "5×-1"),
        (data_set({"size": SIZE, "counts": [5, 2**50]}), "do not add up"),
        (data_set({"size": SIZE, "counts": "o" * 99 + "0"}), "larger than any"),
        (data_set({"size": [10**6, 10**6], "counts": [10**12]}), "must match"),
        ({"type": "FeatureCollection", "features": [{"type": "Blob"}]}, "Blob"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_gets_one_line(tmp_path, content, words):
    path = tmp_path / "bad.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(InputError, match=words) as raised:
        read_labels(path)
    assert str(raised.value).startswith(str(path))
    assert "\n" not in str(raised.value)


def test_oversized_json_is_not_parsed(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(InputError, match="bytes of JSON is over the limit"):
        read_labels(tmp_path / "large.json")


def test_the_picture_that_a_file_names_is_never_opened(tmp_path):
    PIL.Image.fromarray(BLANK).save(tmp_path / "a.png")
    content = {"shapes": [], "imagePath": str(tmp_path / "a.png")}
    with pytest.raises(InputError, match="does not give its picture's size"):
        read_labels(write_json(tmp_path / "a.json", content))
    content["imageData"] = base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    assert read(content).shape == SIZE


def test_real_files(data):
    folder = Path(data, "annotations")
    for name in ("0", "1", "10"):
        drawn = read_labels(folder / "labelme" / f"{name}.json")
        assert (drawn == read_labels(folder / "voc" / f"{name}.png")).mean() > 0.99
    path = folder / "coco" / "terrain2_coco.json"
    expected = np.zeros((682, 1024), int)
    for number, each in enumerate(json.loads(path.read_text())["annotations"], 1):
        expected[coco.decode(coco.frPyObjects(each["segmentation"], 682, 1024))[..., 0] > 0] = (
            number
        )
    assert np.array_equal(read_labels(path, read_as="objects"), expected)


@pytest.mark.parametrize(
    ("name", "key"),
    [("a.geojson", "features"), ("a.LabelMe.JSON", "shapes"), ("a.json", "annotations")],
)
def test_the_file_name_chooses_the_format_to_write(tmp_path, name, key):
    write_polygons(tmp_path / name, [[0, 1, 2]])
    assert len(json.loads((tmp_path / name).read_text())[key]) == 2


def test_polygons_are_not_written_under_another_extension(tmp_path):
    with pytest.raises(OptionError, match=r"use \.geojson"):
        write_polygons(tmp_path / "a.csv", [[0, 1]])
    assert not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize("names", [None, ["dark", "light"]])
def test_the_patches_of_a_segmentation_keep_their_classes(tmp_path, names):
    patches = imgseg.segment(np.array([[0, 9, 0]], np.uint8), "kmeans", k=2, connected=True)
    write_polygons(tmp_path / "a.geojson", patches, names=names)
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    dark, light = names or "12"
    assert [each["properties"]["class"] for each in features] == [dark, light, dark]
