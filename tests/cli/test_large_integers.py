"""Label ids that float64 or int64 cannot hold, and options with absurdly many digits."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgseg
from tests import helpers
from tests.helpers import files_under, save

SMALL = np.kron([[0, 1, 2], [3, 3, 0]], np.ones((4, 4), int))
IDS = [
    np.array([0, 2**53, 2**53 + 1, 2**53 + 2], np.uint64),
    np.array([0, 2**63 - 1, 2**63, 2**63 + 1], np.uint64),
    np.array([0, 7, 3 * 2**62, 2**64 - 1], np.uint64),
    np.array([0, 2**64 - 3, 2**64 - 2, 2**64 - 1], ">u8"),
    np.array([0, -(2**63), -(2**62), 2**63 - 1], np.int64),
]
each_kind_of_id = pytest.mark.parametrize("ids", IDS, ids=lambda ids: str(ids[2]))


@each_kind_of_id
def test_functions_keep_large_ids_apart(ids, tmp_path):
    labels, names, picture = ids[SMALL], ids.tolist(), SMALL.astype(np.uint8) * 60
    for given in (labels, labels.tolist()):
        table = imgseg.measure(given)
        assert (table["label"].tolist(), table["area"].tolist()) == (names[1:], [16, 16, 32])
    outlines = zip(names[1:], imgseg.polygons(SMALL).values(), strict=True)
    assert imgseg.polygons(labels) == dict(outlines)
    assert imgseg.silhouette(picture, labels) == imgseg.silhouette(picture, SMALL)
    assert np.array_equal(imgseg.overlay(picture, labels), imgseg.overlay(picture, SMALL))
    other = np.roll(SMALL, 1, axis=1)
    for score in (imgseg.agreement, imgseg.object_scores, imgseg.boundary_scores):
        assert score(labels, ids[other]) == pytest.approx(score(SMALL, other))
        expected = pytest.approx(score(SMALL, other, 2))
        assert score(labels, ids[other], names[2]) == expected
        assert score(labels, np.ma.masked_array(ids[other], other == 2)) == expected
    plain = imgseg.class_scores(SMALL, other, 2).iou_by_class
    by_id = {names[number]: iou for number, iou in plain.items()}
    assert imgseg.class_scores(labels, ids[other], names[2]).iou_by_class == by_id
    assert imgseg.class_scores(SMALL, labels, match=True).iou_by_class == dict.fromkeys(names, 1)
    for name in ("a.npy", "a.tif"):
        imgseg.write_labels(tmp_path / name, labels)
        assert imgseg.read_labels(tmp_path / name).tolist() == labels.tolist()


@each_kind_of_id
@pytest.mark.parametrize("name", ["ids.npy", "nodata.tif"])
def test_commands_keep_large_ids_apart(cli, ids, name):
    names = ids.tolist()[1:]
    np.save("ids.npy", ids[SMALL])
    tifffile.imwrite("nodata.tif", ids[SMALL], extratags=helpers.nodata(0))
    save("picture.png", SMALL.astype(np.uint8) * 60)
    rows = csv.DictReader(cli(f"export {name} --csv -").out.splitlines())
    found = [(int(row["label"]), int(row["area"]), int(row["height"])) for row in rows]
    assert found == list(zip(names, [16, 16, 32], [4, 4, 4], strict=True))

    both = f"{name} --image picture.png --truth {name}"
    kinds = "labels,overlay,mean,regions,geojson,coco,labelme,yolo,cutout,mask,disagreement"
    assert (
        cli(f"export {both} --export {kinds} --numbers --fill -d out --json").row["segments"] == 3
    )
    for path in map(Path("out").joinpath, files_under("out")):
        if path.name.endswith((".geojson", ".coco.json", ".labelme.json")):
            drawn = imgseg.read_labels(path, read_as="objects", image=SMALL)
            assert drawn.tolist() == ids[SMALL].tolist()
    [written] = Path("out").glob("*.labels.*")
    assert imgseg.read_labels(written).tolist() == ids[SMALL].tolist()

    line = f"score {both} --scores classes,objects,boundaries --ignore {names[1]}"
    row = cli(f"{line} --confusion c.csv --json").row
    assert (row["segments"], row["true_objects"], row["object_f1"]) == (3, 2, 1)
    assert set(row["iou_by_class"]) - {"0"} == {str(names[0]), str(names[2])}
    assert str(names[2]) in Path("c.csv").read_text()
    assert cli(f"compare picture.png -t 9 --truth {name} --report r.html").status == 0
    assert cli(f"segment picture.png -m qtd --mask {name} -d out --force").status == 0
    assert cli(f"segment picture.png --markers {name} -d out --force").refused(1, "use 1 to")


def test_a_plot_takes_the_largest_and_the_lowest_ids(cli):
    save("picture.png", SMALL.astype(np.uint8) * 60)
    for ids in (IDS[2], IDS[4]):
        np.save("ids.npy", ids[SMALL])
        assert cli("compare picture.png -t 9 --truth ids.npy --plot p.png").status == 0


@pytest.mark.parametrize("digits", [31, 400, 5000])
@pytest.mark.parametrize(
    "line",
    [
        *(f"segment a.png -m qtd {flag} N" for flag in ("--min-area", "--max-block", "--bands")),
        *(f"segment a.png -m qtd {flag} N" for flag in ("--frame", "--max-pixels", "-j", "-t")),
        *(f"segment a.png -m kmeans {flag} N" for flag in ("-k", "--seed", "--restarts")),
        "score a.png --truth a.png --scores classes --ignore N",
        "compare a.png --max-segments N",
        "compress a.png -m qtd --max-bytes N",
        "cutout a.png --keep N,1",
    ],
)
def test_a_huge_option_gives_a_result_or_one_clear_line(cli, line, digits):
    save("a.png", SMALL.astype(np.uint8) * 60)
    ran = cli(line.replace("N", "1" + "0" * (digits - 1)))
    assert ran.status == 0 or len(ran.err.splitlines()) == 1
    assert "unexpected" not in ran.err


def test_a_huge_min_area_joins_everything():
    assert imgseg.segment(SMALL, "kmeans", k=4, min_area=10**30).n_segments == 1
