import csv
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import imgseg
from imgseg.batch.exports import EXPORTS
from tests.helpers import files_under, halves, save


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.fixture
def labels(cli, photo):
    """Numbered with gaps, on a background, as another tool leaves them."""
    labels = np.zeros(photo.shape[:2], np.uint16)
    labels[5:30, 5:40], labels[40:70, 50:90] = 700, 3
    save("masks/a.png", labels)
    save("in/a.png", photo)
    return labels


# The confidence needs a trained model.
@pytest.mark.parametrize("name", [name for name in EXPORTS if name != "confidence"])
def test_every_export_in_every_format(cli, labels, name):
    export = EXPORTS[name]
    truth = "--truth masks" * (export.needs == "truth")
    for file_format in export.formats:
        line = f"--export {name} --format {file_format} {truth} --json"
        made, *_ = cli(f"segment in/a.png -k 4 -d made {line}").row["outputs"]
        assert made.endswith(f".{file_format}")
        if name in ("labels", "overlay", "mean", "regions"):
            imgseg.write_labels("a.labels.png", imgseg.merge(imgseg.read_image("in/a.png"), 4))
            [again] = cli(f"export a.labels.png --image in -d again {line}").row["outputs"]
            assert Path(again).name == Path(made).name
            same = imgseg.read_labels if name == "labels" else lambda path: Path(path).read_bytes()
            assert np.array_equal(same(again), same(made))


def test_other_tools_labels_keep_their_numbers_and_background(cli, labels, photo):
    line = "export masks --image in --export overlay,mean,regions --fill --numbers -d out --json"
    assert cli(line).rows[0]["segments"] == 2
    assert [(row["label"], row["area"]) for row in table("out/a.regions.csv")] == [
        ("3", "1200"),
        ("700", "875"),
    ]
    wanted = imgseg.overlay(photo, labels, fill=True, numbers=True)
    assert np.array_equal(imgseg.read_image("out/a.overlay.png"), wanted)
    means = imgseg.read_image("out/a.mean.png").pixels
    for label in (0, 3, 700):
        assert (means[labels == label] == np.rint(photo[labels == label].mean(axis=0))).all()


def test_one_table_gathers_pictures_of_different_kinds(cli, photo):
    save("in/=a.png", photo)
    save("in/b,c.png", halves(0, 200))
    Path("in/bad.png").write_text("broken")
    assert cli("segment in -m kmeans -k 2 --export none --csv all.csv").status == 1
    rows = table("all.csv")
    assert [(row["input"], row["label"]) for row in rows] == [
        (f"in/{name}.png", label) for name in ("=a", "b,c") for label in "12"
    ]
    assert [(row["mean_grey"], bool(row["mean_red"])) for row in rows[1:]] == [
        ("", True),
        ("0", False),
        ("200", False),
    ]
    assert cli("segment in -m kmeans -k 2 -o same.csv").status == 1
    assert table("same.csv") == rows
    assert (
        cli("segment -m kmeans --export none --csv -", save("=a.png", photo)).out.count("\n'=") == 8
    )


def test_labels_can_be_plain_grey(cli, labels, photo):
    assert cli("segment in/a.png -m kmeans --grey -o grey.png").status == 0
    assert np.array_equal(PIL.Image.open("grey.png").convert("L"), imgseg.kmeans(photo))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export masks", "nothing to make"),
        ("export masks --export overlay", "--image"),
        ("export masks --export dendrogram", "not one of"),
        ("export masks --export regions --numbers", "--export overlay"),
        ("export masks --csv t.txt", ".csv"),
        ("segment in --csv t.csv --skip-existing", "imgseg export"),
        ("segment in --export regions --csv in/a.regions.csv", "twice"),
    ],
)
def test_wrong_usage(cli, labels, line, cause):
    assert cli(line).refused(2, cause)
    assert files_under(".") == ["in/a.png", "masks/a.png"]


def test_a_picture_of_another_size(cli, labels):
    save("small.png", halves(0, 9))
    assert cli("export masks/a.png --image small.png --csv t.csv").refused(1, "95×78", "32×32")
    assert not Path("t.csv").exists()


def test_coco_says_when_it_cannot_name_the_picture(cli, labels):
    assert "give --image" in cli("export masks --export coco -d out").err
    assert cli("export masks --image in --export coco -d out").err == ""


def test_score_counts_0_as_a_segment_unless_it_is_the_background(cli, labels):
    save("a.labels.png", labels)
    save("truth.png", labels)
    for line, count in (
        ("masks/a.png", 3),
        ("masks/a.png --scores objects", 2),
        ("masks/a.png --read-as objects", 2),
        ("a.labels.png", 2),
        ("a.labels.png --image in/a.png", 2),
    ):
        assert cli(f"score {line} --truth truth.png --json").row["segments"] == count


def test_a_folder_is_not_its_own_truth(cli, labels):
    assert cli("score masks --truth masks").refused(1, "no masks/a.* other than the input itself")
    save("other/b.png", labels)
    assert cli("score masks --truth other").refused(1, "no other/a.*; check")
