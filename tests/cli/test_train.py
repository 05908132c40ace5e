import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgseg
from imgseg.segmentation.trained.trainer import Trainer
from tests.helpers import GEOTAGS, halves, nodata, save

GOLDEN = Path(__file__).parents[1] / "segmentation" / "trained" / "golden"


@pytest.fixture(autouse=True)
def files(cli, images):
    shutil.copytree(images / "alloy", ".", dirs_exist_ok=True)
    shutil.copy(GOLDEN / "v1-classes.npz", "alloy.npz")
    save("a.png", halves(40, 200))


def numbers(row):
    return [each["number"] for each in row["classes"]]


def test_the_command_gives_the_model_that_python_does(cli):
    ran = cli("train pictures --markers scribbles --names names.txt -o m.npz --steps 3 --seed 4")
    assert (ran.status, ran.out.splitlines()[-1]) == (0, "wrote m.npz")
    assert "2 pictures (1 more had no labels)" in ran.out
    assert "2 lamellae" in ran.out
    pictures = [imgseg.read_image(f"pictures/{name}.png") for name in "ab"]
    scribbles = [imgseg.read_markers(f"scribbles/{name}.png") for name in "ab"]
    model = imgseg.train(pictures, scribbles, names="names.txt", steps=3, seed=np.int64(4))
    assert Path("m.npz").read_bytes() == model.encode()


def test_what_0_in_a_truth_stands_for(cli):
    mask, line = halves(0, 255), "train a.png --truth t.png -o m.npz --steps 1 --json"
    save("t.png", mask)
    assert numbers(cli(line).row) == [0, 255]
    mask[:9] = 7
    save("t.png", mask)
    ran = cli(line)
    assert numbers(ran.row) == [7, 255]
    assert "--with-background" in ran.err
    for listed, wanted in (("7 a\n255 b", [7, 255]), ("0 c\n7 a\n255 b", [0, 7, 255])):
        Path("listed.txt").write_text(listed)
        assert numbers(cli(f"{line} --names listed.txt").row) == wanted
    assert numbers(cli(f"{line} --with-background").row) == [0, 7, 255]
    assert numbers(cli(f"{line} --ignore 255").row) == [0, 7]


def test_objects_within_a_mask(cli, images):
    save("area.png", halves(255, 0, side=256))
    line = "train --read-as objects --mask area.png -o m.npz --steps 2 --truth"
    assert cli(line, images / "cells_mask.png", images / "cells.png").status == 0
    assert sum(imgseg.read_model("m.npz").training["labelled_pixels"]) == 128 * 256
    line = "segment --model m.npz -d out --json --truth"
    assert cli(line, images / "cells_mask.png", images / "cells.png").row["object_f1"] > 0


def test_training_polygons_on_a_geotiff(cli):
    pixels = halves([900, 400, 3000, 70, 5], [900, 800, 500, 70, 5], np.uint16)
    pixels[:2] = 0
    layout = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite("map.tif", pixels, extratags=GEOTAGS + nodata(0), **layout)

    def field(name, west):
        corners = ((0, 0), (100, 0), (100, 250), (0, 250), (0, 0))
        ring = [[500_000 + west + x, 4_100_000 - y] for x, y in corners]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "properties": {"class": name}, "geometry": geometry}

    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    features = [field("forest", 30), field("water", 190)]
    document = {"type": "FeatureCollection", "crs": crs, "features": features}
    Path("areas.geojson").write_text(json.dumps(document))
    row = cli("train map.tif --markers areas.geojson -o m.npz --steps 20 --json").row
    assert [(c["name"], c["labelled_pixels"]) for c in row["classes"]] == [
        ("forest", 230),
        ("water", 230),
    ]
    assert (
        imgseg.train("map.tif", "areas.geojson", steps=1).training["labelled_pixels"] == [230] * 2
    )
    assert numbers(cli("train map.tif --truth areas.geojson -o t.npz --steps 1 --json").row) == [
        1,
        2,
    ]
    assert cli("segment map.tif --model m.npz --export labels,confidence -d out").status == 0
    labels = imgseg.read_labels("out/map.labels.tif")
    assert np.ma.filled(labels, 0)[[0, 30, 30], [3, 3, 28]].tolist() == [0, 1, 2]
    assert imgseg.read_image("out/map.confidence.tif").metadata.crs.epsg == 32633


def test_a_coco_file_may_list_only_some_of_the_pictures(cli):
    document = {
        "images": [{"id": 1, "file_name": "b.png", "width": 160, "height": 160}],
        "categories": [{"id": 1, "name": "pore"}, {"id": 2, "name": "grain"}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": n, "segmentation": [[0, y, 90, y, 0, y + 40]]}
            for n, y in ((1, 0), (2, 80))
        ],
    }
    Path("coco.json").write_text(json.dumps(document))
    row = cli("train pictures --truth coco.json -o m.npz --steps 1 --json").row
    assert (row["pictures"], row["skipped"], numbers(row)) == (1, 2, [0, 1, 2])


def test_one_label_file_goes_to_the_picture_of_its_name(cli):
    row = cli("train pictures --markers scribbles/b.png -o m.npz --steps 1 --json").row
    assert (row["pictures"], row["skipped"]) == (1, 2)


def test_a_damaged_picture_is_reported_and_the_rest_are_used(cli):
    Path("pictures/a.png").write_bytes(b"broken")
    ran = cli("train pictures --markers scribbles -o m.npz --steps 1 -q")
    assert ran.refused(1, "pictures/a.png")
    assert imgseg.read_model("m.npz").training["pictures"] == 1


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("train a.png -o m.npz", 2, "--markers or --truth"),
        ("train a.png --markers a.png --read-as objects -o m.npz", 2, "whole outlines"),
        ("train a.png --truth a.png -o m.png", 2, ".npz"),
        ("train a.png --truth a.png -o a.png/m.npz", 1, "cannot write"),
        ("train pictures --truth alloy.npz -o alloy.npz", 2, "would be replaced"),
        ("train pictures/c.png --markers scribbles -o m.npz", 1, "no picture has labels"),
        ("train pictures/b.png pictures/c.png --truth a.png -o m.npz", 2, "one file for 2"),
        ("train pictures/b.png --truth a.png -o m.npz", 1, "32×32"),
        ("train a.png --truth a.png --ignore 40 -o m.npz", 1, "only class 200"),
        ("segment a.png -m model", 2, "--model"),
        ("segment a.png --model a.png", 2, "a.png: is not a model"),
        ("segment a.png -m qtd --model alloy.npz", 2, "-m model"),
        ("segment a.png --export confidence", 2, "-m model"),
    ],
)
def test_refusals(cli, line, status, words):
    assert cli(line).refused(status, words)
    assert not Path("m.npz").exists()


def test_ctrl_c_saves_the_model(cli, monkeypatch):
    run, handler = Trainer.run, signal.getsignal(signal.SIGINT)

    def interrupted(self, *arguments, **keywords):
        for loss in run(self, *arguments, **keywords):
            if self.steps == 3:
                signal.raise_signal(signal.SIGINT)
            yield loss

    monkeypatch.setattr(Trainer, "run", interrupted)
    ran = cli("train a.png --truth a.png -o m.npz")
    assert ran.status == 130
    assert "stopped after 3 of" in ran.err
    assert imgseg.read_model("m.npz").training["steps"] == 3
    assert signal.getsignal(signal.SIGINT) is handler


def test_segment_applies_a_model_like_any_method(cli):
    line = "segment pictures --model alloy.npz --no-silhouette --json"
    *_, summary = cli(f"{line} --truth classes --export labels,confidence,geojson -d out").rows
    assert (summary["done"], summary["classes_matched"]) == (3, False)
    wanted = imgseg.read_model("alloy.npz").predict(imgseg.read_image("pictures/c.png"))
    assert np.array_equal(imgseg.read_labels("out/c.labels.png"), wanted.labels)
    assert np.array_equal(imgseg.read_image("out/c.confidence.png"), wanted.confidence)
    features = json.loads(Path("out/c.geojson").read_text())["features"]
    assert {each["properties"]["class"] for each in features} == {"matrix", "lamellae", "pore"}
    assert cli(f"{line} --connected --min-area 30 -d pieces").rows[2]["segments"] > 3
    assert np.bincount(imgseg.read_labels("pieces/c.labels.png").ravel())[1:].min() >= 30


def test_classes_are_scored_by_name_where_the_truth_numbers_them_otherwise(cli):
    line = "segment pictures/c.png --model alloy.npz --export none --no-silhouette --json --truth"
    wanted = cli(line, "classes/c.png").row["iou_by_class"]
    save("reversed.png", (4 - imgseg.read_labels("classes/c.png")).astype(np.uint8))
    Path("reversed.txt").write_text("pore\nlamellae\nmatrix\n")
    assert cli(line, "reversed.png", "--names", "reversed.txt").row["iou_by_class"] == wanted
    assert list(wanted) == ["matrix", "lamellae", "pore"]


def test_a_picture_with_other_bands_gets_one_line(cli, images):
    assert cli("segment --model alloy.npz -d out", images / "cat.png").refused(1, "--bands")
    assert cli("segment --model alloy.npz -d out --bands 2", images / "cat.png").status == 0


def test_compare_ranks_a_model(cli):
    line = "compare pictures/c.png --truth classes/c.png --model alloy.npz --no-silhouette --json"
    [winner] = [row for row in cli(f"{line} -m model,kmeans -k 3").rows if row["winner"]]
    assert "--model alloy.npz" in winner["command"]
    assert cli(line).row["method"] == "model"
