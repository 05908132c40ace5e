"""Polygons out and annotations in, through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rasterio.features import rasterize
from scipy import ndimage

import imgseg
from imgseg.batch.jobs import Job
from imgseg.batch.reading import JobReader
from imgseg.io.decoding import ReadOptions
from imgseg.segmentation.pipeline import Scoring
from tests.annotations.helpers import box, labelme, load, write_json
from tests.helpers import GEOTAGS, files_under, halves, save

# pycocotools decodes through a class that predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture
def labels():
    """A ring with an island, a label in two pieces, a single pixel, and a whole column."""
    y, x = np.mgrid[:30, :40]
    distance = np.hypot(x - 14, y - 14)
    labels = np.select([distance < 3, distance < 7, distance < 12], [9, 0, 2]).astype(np.uint8)
    labels[2:8, 30:35] = labels[20:25, 28:33] = 5
    labels[:, 37:], labels[4, 38], labels[0, 0] = 6, 0, 200
    return labels


def test_a_geotiff_comes_back_from_its_geojson(cli, photo):
    tifffile.imwrite("a.tif", photo, extratags=GEOTAGS)
    assert cli("segment a.tif -m kmeans -k 4 --no-silhouette --export labels,geojson").status == 0
    content = load("a.geojson")
    pairs = [(each["geometry"], each["properties"]["label"]) for each in content["features"]]
    with rasterio.open("a.labels.tif") as file:
        assert np.array_equal(rasterize(pairs, file.shape, transform=file.transform), file.read(1))
        assert rasterio.CRS.from_user_input(content["crs"]["properties"]["name"]) == file.crs
    for each in content["features"]:
        whole = shapely.geometry.shape(each["geometry"])
        assert whole.is_valid
        assert whole.area / 0.9996**2 == pytest.approx(each["properties"]["physical_area"])
        assert shapely.equals_exact(whole, shapely.orient_polygons(whole))
    found, image = imgseg.read_labels("a.labels.tif"), imgseg.read_image("a.tif")
    geometries = json.loads(json.dumps(list(imgseg.polygons(found, image=image).values())))
    assert geometries == [geometry for geometry, _ in pairs]
    assert cli("score a.labels.tif --truth a.geojson --scores classes --json").row["mean_iou"] == 1


def test_geojson_in_pixels_is_for_qupath(cli, labels):
    save("a.png", labels)
    np.save("image.npy", np.where(labels == 200, np.nan, 1.0))
    Path("names.txt").write_text("2 ring\n9 island")
    assert cli("export a.png --image image.npy --names names.txt -o a.geojson").status == 0
    content = load("a.geojson")
    first, *_, last = (each["properties"] for each in content["features"])
    assert "crs" not in content
    assert (first["objectType"], first["classification"]["name"]) == ("annotation", "ring")
    assert first["measurements"]["area"] == first["area"] == (labels == 2).sum()
    assert last["mean_grey"] is None


@pytest.mark.parametrize("more", ["", "--read-as classes"])
@pytest.mark.parametrize("name", ["a.geojson", "a.coco.json", "a.labelme.json"])
def test_every_format_gives_the_label_map_back(cli, labels, name, more):
    for each in (labels, labels * 0):
        save("a.png", each)
        assert cli(f"export a.png -o {name} {more}").status == 0
        assert np.array_equal(imgseg.read_labels(name), each)
        written = Path(name).read_bytes()
        imgseg.write_polygons(name, each, classes=bool(more))
        assert Path(name).read_bytes() == written


def test_yolo_gives_the_label_map_back(cli, labels):
    save("a.png", labels)
    assert cli("export a.png --export yolo --read-as classes").status == 0
    rows = [np.array(line.split(), float) for line in Path("a.yolo.txt").read_text().splitlines()]
    pairs = [(shapely.Polygon(row[1:].reshape(-1, 2) * (40, 30)), row[0] + 1) for row in rows]
    assert np.array_equal(rasterize(pairs, labels.shape), labels)


def test_pycocotools_evaluates_a_gathered_folder(cli, labels):
    maps = {"a.png": labels, "sub/b.png": labels.T}
    for name, each in maps.items():
        save(f"masks/{name}", each)
    assert cli("export masks -o all.json").status == 0
    data_set = COCO("all.json")
    for each in data_set.anns.values():
        mask = maps[data_set.imgs[each["image_id"]]["file_name"]] == each["label"]
        rows, columns = ndimage.find_objects(mask.astype(int))[0]
        assert np.array_equal(data_set.annToMask(each), mask)
        assert each["bbox"][:2] == [columns.start, rows.start]
        assert (each["area"], each["iscrowd"]) == (mask.sum(), 0)
        assert isinstance(each["segmentation"], dict) == (each["label"] in (2, 6))
        # This is how torchvision and DETR read every segmentation.
        assert coco.area(coco.frPyObjects(each["segmentation"], *mask.shape)).sum() == mask.sum()
    found = data_set.loadRes([each | {"score": 1} for each in load("all.json")["annotations"]])
    evaluation = COCOeval(data_set, found, "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert (len(data_set.anns), evaluation.stats[0]) == (10, pytest.approx(1))
    assert cli("score masks --truth all.json --scores objects --json").rows[-1]["object_f1"] == 1
    assert cli("export all.json --export labels -d back").status == 0
    assert np.array_equal(imgseg.read_labels("back/b.labels.png"), labels.T)


def test_simplified_coco_still_tiles_the_picture(cli, labels):
    labels = labels + 1
    labels[10:20, 20:29] = 77
    save("a.png", labels)
    assert cli("export a.png --simplify 1.5 -o a.json").status == 0
    data_set = COCO("a.json")
    assert (sum(map(data_set.annToMask, data_set.anns.values())) == 1).all()
    assert cli("export a.png --simplify -1 -o a.json").refused(2, "--simplify")
    assert cli("export a.png --simplify 1 -o a.csv").refused(2, "--simplify")


@pytest.fixture
def annotated(cli):
    """A folder as labelme leaves it. The second file lacks the first class."""
    for name, kind in (("a", "apple"), ("more/b", "pear")):
        save(f"set/{name}.png", halves(20, 200))
        shapes = box(kind, 16, 0, 32, 12), box(kind, 16, 12, 32, 32)
        write_json(f"set/{name}.json", labelme(*shapes, picture=f"{Path(name).name}.png"))


def test_labelme_scores_a_segmentation_in_one_command(cli, annotated):
    line = "segment set -m kmeans -k 2 --truth set --scores classes,objects --export none --json"
    ran = cli(line)
    first, second, summary = ran.rows
    assert (first["ari"], first["true_objects"], second["mean_iou"]) == (1, 2, 1)
    assert summary["iou_by_class"] == {"background": 1, "apple": 1, "pear": 1}
    assert ran.err.count("one to one") == 1
    assert cli(f"{line} --read-as objects").rows[0]["ari"] < 1
    assert cli(f"{line} --ignore 2").rows[1]["true_objects"] == 0


@pytest.mark.parametrize("truth", ["set", "set/more/{stem}.json"])
def test_a_truth_is_numbered_with_its_whole_folder(cli, annotated, truth):
    write_json("set/more/c.json", labelme(box("apple", 0, 0, 1, 1)))
    save("found/more/b.png", halves(0, 2))
    assert cli("score found --scores classes --json --truth", truth).rows[0]["mean_iou"] == 1


def test_annotations_are_converted_with_their_classes(cli, annotated):
    assert cli("export set --export labels,yolo,labelme -d out").status == 0
    assert np.array_equal(imgseg.read_labels("out/more/b.labels.png"), halves(0, 2))
    assert [line[0] for line in Path("out/more/b.yolo.txt").read_text().splitlines()] == ["1", "1"]
    assert load("out/more/b.labelme.json")["imagePath"] == "../../set/more/b.png"
    assert cli("export set -o set/all.json").status == 0
    content = load("set/all.json")
    assert [each["file_name"] for each in content["images"]] == ["a.png", "more/b.png"]
    assert [each["name"] for each in content["categories"]] == ["apple", "pear"]
    assert [each["category_id"] for each in content["annotations"]] == [1, 1, 2, 2]
    for path in Path("set").rglob("?.json"):
        path.unlink()
    save("out/c.labels.png", halves(0, 1))
    first, missing, second, _ = cli("score out --truth set/all.json --scores classes --json").rows
    assert first["mean_iou"] == second["mean_iou"] == 1
    assert "no image named c.labels.png" in missing["error"]
    rows = cli("segment set -m kmeans -k 2 --truth set --export none --json").rows
    assert rows[-1]["ari"] == 1


def test_a_mask_comes_before_json_of_its_name(cli):
    save("found/a.png", halves(0, 1))
    save("true/a.png", halves(0, 1))
    for folder in ("found", "true"):
        write_json(f"{folder}/a.json", {"exposure": 3})
    assert cli("score found --truth true --json").rows[-1]["done"] == 1
    write_json("true/a.json", labelme(box("a", 0, 0, 3, 3), picture="../photos/a.png"))
    ran = cli("score found --truth true --json")
    assert ran.rows[0]["ari"] == 1
    assert "true/{stem}.json" in ran.err


def test_annotations_as_a_mask(cli):
    save("a.png", halves(20, 200))
    write_json("roi.json", labelme(box("field", 0, 0, 32, 9), box("background", 0, 0, 32, 1)))
    assert cli("segment a.png -m kmeans -k 2 --mask roi.json -o out.png").status == 0
    assert imgseg.read_labels("out.png").any(axis=1).nonzero()[0].tolist() == [*range(1, 9)]
    write_json("roi.json", labelme(size=(32, 16)))
    assert cli("segment a.png --mask roi.json -o out.png").refused(1, "16×32")


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ("keep drop", [1, 2]),
        ("Background foreground", [2, 1]),
        ("background cat", [2, 1]),
        ("sky 7", [1, 7]),
    ],
)
def test_annotations_as_markers(tmp_path, names, numbers):
    strokes = (box(name, x, 0, x + 1, 1) for x, name in enumerate(names.split()))
    path = write_json(tmp_path / "a.json", labelme(*strokes))
    job = Job("a.png", "a.png", {"markers": str(path)})
    markers = JobReader(ReadOptions(), Scoring()).markers(job, None)
    assert markers.labels[0, :3].tolist() == [*numbers, 0]
    assert markers.names[numbers[0]] == names.split()[0]


def test_no_name_in_a_data_set_leads_out_of_the_output_folder(cli, tmp_path):
    names = ["../../a.png", str(tmp_path / "a.png"), "..\\b.png"]
    images = [{"id": n, "file_name": name, "height": 2, "width": 2} for n, name in enumerate(names)]
    write_json("all.json", {"images": images, "annotations": []})
    cli("export all.json --export labels -d deep/out")
    assert {name[:9] for name in files_under(".")} == {"all.json", "deep/out/"}


def test_a_binary_mask_can_be_split_into_objects(cli, labels):
    save("true.png", (labels > 0) * np.uint8(255))
    save("found.png", ndimage.label(labels)[0].astype(np.uint8))
    line = "score found.png --truth true.png --scores objects --json"
    assert "--read-as objects" in cli(line).err
    assert cli(f"{line} --read-as objects").row["object_f1"] == 1


def test_disagreement(cli):
    save("found.png", np.uint8([[0, 1, 0, 1, 2, 1]]).repeat(3, axis=1))
    save("true.png", np.uint8([[0, 0, 1, 1, 1, 9]]).repeat(3, axis=1))
    line = "export found.png --truth true.png --ignore 9 --export disagreement"
    assert cli(line).status == 0
    colours = np.asarray(imgseg.read_image("found.disagreement.png"))[0, 1::3].tolist()
    right, extra, missed, also_right, confused, ignored = colours
    assert (right, also_right, ignored) == ([90] * 3, [90] * 3, [0] * 3)
    assert [np.argsort(each).tolist() for each in (extra, missed, confused)] == [
        [2, 1, 0],
        [0, 1, 2],
        [1, 2, 0],
    ]
    save("a.png", halves(20, 200))
    save("swapped.png", halves(7, 3))
    assert cli("segment a.png -m kmeans -k 2 --truth swapped.png --export disagreement").status == 0
    assert not np.ptp(imgseg.read_image("a.disagreement.png"), axis=2).any()
