"""Reading and writing YOLO labels and data sets."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import yaml

from imgseg import InputError, read_labels
from tests.annotations.helpers import BLANK, box, coco_file, labelme, load, square, write_json
from tests.helpers import files_under, save

LINES = "1 0.25 0.25 0.5 0.5\n0 0.5 0.5 1 0.5 1 1 0.5 1\n"
DRAWN = [[2, 2, 0, 0], [0, 0, 1, 1]]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def indices(path):
    return [int(line.split()[0]) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def splits(cli):
    """Folders from labelme. The one for validation lacks the first class."""
    for name, classes in (("train/a", ["cat", "dog"]), ("valid/b", ["dog"])):
        shapes = [box(each, 9 * at, 0, 9 * at + 4, 4) for at, each in enumerate(classes)]
        write_json(f"set/{name}.json", labelme(*shapes, picture=f"{name[-1]}.jpg"))
        save(f"set/{name}.jpg", np.zeros((32, 32), np.uint8))


def test_a_data_set_has_the_layout_of_ultralytics(cli, splits):
    assert cli("export set --export yolo-dataset -d out").err == ""
    assert sorted(files_under("out")) == [
        "data.yaml",
        "images/train/a.jpg",
        "images/val/b.jpg",
        "labels/train/a.txt",
        "labels/val/b.txt",
    ]
    content = yaml.safe_load(Path("out/data.yaml").read_text())
    assert content == {"train": "images/train", "val": "images/val", "names": {0: "cat", 1: "dog"}}
    assert (indices("out/labels/train/a.txt"), indices("out/labels/val/b.txt")) == ([0, 1], [1])
    assert Path("out/images/val/b.jpg").read_bytes() == Path("set/valid/b.jpg").read_bytes()
    for source in ("out", "out/data.yaml", "out/labels"):
        assert cli(f"export {source} --export yolo-dataset -d again --force").err == ""
        assert all(
            Path("again", n).read_bytes() == Path("out", n).read_bytes() for n in files_under("out")
        )
        truth = source.replace("labels", "labels/train")
        rows = cli(f"score set/train --truth {truth} --scores classes --json").rows
        assert rows[0]["mean_iou"] == 1
    assert cli("export set --export yolo-dataset").refused(2, "-d")
    assert cli("export out --export yolo-dataset -d out").refused(2, "is read by this run")


@pytest.mark.parametrize(
    ("kind", "listed", "labels"),
    [("yolo", "classes.txt", "b.yolo.txt"), ("yolo-dataset", "data.yaml", "labels/val/b.txt")],
)
def test_a_second_run_cannot_number_the_classes_otherwise(cli, splits, kind, listed, labels):
    assert cli(f"export set/train --export {kind} -d out").status == 0
    line = f"export set/valid --export {kind} -d out"
    assert cli(line).refused(2, f"out/{listed}", "set/valid/b.json", "'dog'")
    assert cli(f"{line} --names out/{listed}").status == 0
    assert indices(f"out/{labels}") == [1]
    if kind == "yolo":
        assert Path("out/classes.txt").read_text() == "cat\ndog\n"
    else:
        assert yaml.safe_load(Path("out/data.yaml").read_text())["val"] == "images/val"


def test_the_classes_are_printed_where_no_list_is_written(cli, splits):
    assert "0 cat, 1 dog" in cli("export set/train/a.json -o a.txt").err
    assert "1 cat, 2 dog" in cli("export set --export labels -d out").err


def test_a_segmentation_becomes_a_data_set(cli):
    np.save("a.npy", np.uint16([[100, 100, 900, 900]] * 4))
    assert (
        "named train or val" in cli("segment a.npy -m kmeans -k 2 --export yolo-dataset -d out").err
    )
    assert PIL.Image.open("out/images/a.png").size == (4, 4)
    assert sorted(indices("out/labels/a.txt")) == [0, 1]


def test_the_id_zero_is_numbered_by_the_categories(cli):
    write_json("set/train.json", coco_file({0: "car", 1: "dog"}, (0, square(1)), (1, square(9))))
    write_json("val.json", coco_file({0: "car", 1: "dog"}, (1, square(9))))
    write_json("parent.json", coco_file({0: "cells", 1: "cells"}, (1, square(9))))
    for name, expected in (("set/train", [0, 1]), ("val", [1]), ("parent", [0])):
        assert cli(f"export {name}.json -o a.txt").status == 0
        assert indices("a.txt") == expected


def test_an_object_in_two_parts_is_one_line(cli):
    labels = np.zeros((9, 20), np.uint8)
    labels[1:8, 1:8] = labels[2:5, 11:18] = 1
    labels[3, 3] = 0
    save("a.png", labels)
    assert "bridges" in cli("export a.png -o a.txt").err
    assert indices("a.txt") == [0]
    assert np.array_equal(read_labels("a.txt"), labels)


@pytest.mark.parametrize(
    ("images", "entry"),
    [
        ("images/train", "path: ../datasets/x\ntrain: images/train\ntest:"),
        ("train/images", "train: ../train/images"),
        ("images/train", "train: ['C:\\me\\images\\train']"),
        ("images", "train: list.txt"),
    ],
)
def test_data_sets_as_tools_write_them(cli, images, entry):
    for name in ("a", "empty"):
        save(f"set/{images}/{name}.png", np.zeros((2, 4), np.uint8))
    write(f"set/{images.replace('images', 'labels')}/a.txt", LINES)
    write("set/list.txt", "./images/a.png\n./images/empty.png\n")
    write("set/data.yaml", f"{entry}\nnames: [no, 007]\n")
    assert read_labels("set/data.yaml", image_name="a").tolist() == DRAWN
    assert cli("export set -o all.json").err == ""
    content = load("all.json")
    assert [each["name"] for each in content["categories"]] == ["no", "007"]
    assert [each["file_name"] for each in content["images"]] == [
        f"{images}/{n}.png" for n in ("a", "empty")
    ]
    assert [each["bbox"] for each in content["annotations"]] == [[0, 0, 2, 1], [2, 1, 2, 1]]


def test_boxes_stay_boxes_in_a_data_set(cli):
    save("set/a.png", BLANK)
    write("set/a.txt", "0 0.500000 0.500000 1.000000 0.500000\n")
    assert cli("export set -o all.json").status == 0
    assert cli("export all.json --image set --export yolo-dataset -d out").status == 0
    assert Path("out/labels/a.txt").read_text() == Path("set/a.txt").read_text()


def test_a_turned_jpeg_has_its_upright_size(tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.new("L", (2, 4)).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.txt", LINES)
    assert read_labels(tmp_path / "a.txt").tolist() == DRAWN


def test_no_path_leads_out_of_the_data_set(cli, tmp_path):
    save("other/images/a.png", BLANK)
    write("other/labels/a.txt", LINES)
    write("set/data.yaml", "")
    Path("set/link").symlink_to(tmp_path / "other")
    for place in ("../other/images", tmp_path / "other/images", "link/images"):
        write("set/data.yaml", f"train: {place}\nnames: [a, b]\n")
        assert cli("export set/data.yaml -o a.json").refused(1, "not within the data set's folder")
    assert cli("export other/labels -o a.json").status == 0
    write_json("lab/a.json", labelme(size=BLANK.shape, picture="../other/images/a.png"))
    assert "no picture was found" in cli("export lab --export yolo-dataset -d out").err
    assert not Path("out/images").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 10 10 40 40", "divide"),
        ("0 0,5 0,5 0,1 0,1", "decimal point"),
        ("0 0.5 0.5", "a box or a polygon"),
        ("0 nan 0.5 0.1 0.1", "divide"),
        ("2 0.5 0.5 0.1 0.1", "no index 2"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    write(tmp_path / "classes.txt", "cat\ndog\n")
    write(tmp_path / "a.txt", f"{LINES}{line}")
    with pytest.raises(InputError, match=f"line 3 .*{words}"):
        read_labels(tmp_path / "a.txt", image=BLANK)
