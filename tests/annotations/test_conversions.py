"""Converting annotations from one format to another, as shapes."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml
from pycocotools import mask as coco
from pycocotools.coco import COCO

import imgseg
from tests.annotations.helpers import (
    BLANK,
    SIZE,
    box,
    coco_file,
    collection,
    data_set,
    feature,
    labelme,
    load,
    square,
    write_json,
)
from tests.helpers import save

# pycocotools decodes through a class that predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

FILES = {
    "coco": "a.coco.json",
    "labelme": "a.labelme.json",
    "geojson": "a.geojson",
    "yolo-dataset": "data.yaml",
}
NAMES = ["cat", "traffic light", "żółw", "7", "0", "no", "20 km/h", "a: b"]


def objects_in(path):
    """Each object's class name and rings, parsed without imgseg."""
    if path.suffix == ".yaml":
        names = yaml.safe_load(path.read_text())["names"]
        rows = [line.split() for line in (path.parent / "labels/a.txt").read_text().splitlines()]
        return [
            (names[int(row[0])], [np.array(row[1:], float).reshape(-1, 2) * SIZE[::-1]])
            for row in rows
        ]
    content = load(path)
    if "shapes" in content:
        groups = {}
        for at, each in enumerate(content["shapes"]):
            key = at if each["group_id"] is None else (each["label"], each["group_id"])
            groups.setdefault(key, (each["label"], []))[1].append(np.array(each["points"]))
        return list(groups.values())
    if "features" in content:
        return [
            (
                each["properties"]["class"],
                [
                    np.array(part.exterior.coords[:-1])
                    for part in shapely.get_parts(shapely.geometry.shape(each["geometry"]))
                ],
            )
            for each in content["features"]
        ]
    data = COCO(str(path))
    return [
        (
            data.cats[each["category_id"]]["name"],
            [np.reshape(r, (-1, 2)) for r in each["segmentation"]],
        )
        for each in data.anns.values()
    ]


def edges(rings):
    """The undirected edges of some rings, to a hundredth of a pixel."""
    rings = [list(map(tuple, np.round(ring, 2).tolist())) for ring in rings]
    return {
        frozenset(pair) for ring in rings for pair in zip(ring, ring[1:] + ring[:1], strict=True)
    }


@pytest.mark.parametrize(("first", "second"), list(product(FILES, FILES)))
def test_any_chain_keeps_objects_names_and_vertices(cli, first, second):
    random = np.random.default_rng([*first.encode(), *second.encode()])
    drawn = [
        (
            str(random.choice(NAMES)),
            [
                (random.random((random.integers(3, 26), 2)) * SIZE[::-1]).round(2)
                for _ in range(random.choice([1, 1, 2, 3]))
            ],
        )
        for _ in range(9)
    ]
    names = list(dict.fromkeys(name for name, _ in drawn))
    categories = dict(zip(random.permutation(12)[: len(names)].tolist(), names, strict=True))
    ids = {name: number for number, name in categories.items()}
    shapes = [(ids[name], [ring.ravel().tolist() for ring in rings]) for name, rings in drawn]
    source, bridged = write_json("a.json", coco_file(categories, *shapes)), False
    save("a.png", BLANK)
    for step, kind in enumerate([first, second, *random.choice(list(FILES), 3)]):
        ran = cli(f"export {source} --image a.png --export {kind} -d {step}")
        assert ran.status == 0, ran.err
        if kind == "yolo-dataset" and not bridged and any(len(rings) > 1 for _, rings in drawn):
            assert "joined by thin bridges" in ran.err
            bridged = True
        source = Path(str(step), FILES[kind])
        found = objects_in(source)
        assert [name for name, _ in found] == [name for name, _ in drawn]
        for (_, rings), (_, original) in zip(found, drawn, strict=True):
            bridges = edges(rings) - edges(original)
            assert edges(original) <= edges(rings)
            assert len(bridges) <= bridged * (len(original) - 1)


def test_a_covered_object_is_kept_and_measured_whole(cli):
    write_json(
        "a.json", labelme(box("seed", 4, 4, 7, 7), box("fruit", 1, 1, 12, 12), picture="a.png")
    )
    assert cli("export a.json --export coco,geojson -d out").err == ""
    assert [each["bbox"] for each in load("out/a.coco.json")["annotations"]] == [
        [4, 4, 3, 3],
        [1, 1, 11, 11],
    ]
    assert [each["properties"]["area"] for each in load("out/a.geojson")["features"]] == [9, 121]
    assert "no pixel is drawn for 1 of 2" in cli("export a.json --export labels").err


def test_coco_to_coco_keeps_every_key(cli):
    runs = {"size": list(SIZE), "counts": [30, 5, BLANK.size - 35]}
    content = data_set(square(1), runs, [], names=["day/a.jpg", "b.jpg"], area=3.5, iscrowd=0)
    for number, each in enumerate(content["annotations"]):
        each |= {"id": 90 - number, "bbox": [1, 2, 3.5, 4], "attributes": {"occluded": True}}
    content["annotations"][1]["iscrowd"] = 1
    content["annotations"].sort(key=lambda each: each["image_id"])
    content["images"][0]["license"] = 4
    content["categories"] += [{"id": 9, "name": "unused"}]
    for each in content["categories"]:
        each["supercategory"] = "animal"
    content |= {"info": {"year": 2017}, "licenses": [{"id": 4}]}
    write_json("a.json", content)
    write_json("unrelated.json", labelme(box("apple", 0, 0, 1, 1)))
    assert cli("export a.json -o b.json").err == ""
    assert load("b.json") == content


@pytest.mark.parametrize("kind", ["labelme", "geojson"])
def test_attributes_and_masks_survive_or_get_a_notice(cli, random, kind):
    mask = np.asfortranarray(random.random(SIZE) < 0.6, np.uint8)
    runs = coco.encode(mask) | {"counts": coco.encode(mask)["counts"].decode()}
    write_json("a.json", data_set(runs, iscrowd=1))
    assert "in place of masks" in cli(f"export a.json --export {kind}").err
    assert cli(f"export {FILES[kind]} -o back.json").status == 0
    [annotation] = load("back.json")["annotations"]
    assert annotation["iscrowd"] == 1
    assert np.array_equal(COCO("back.json").annToMask(annotation), mask)
    assert "left out: iscrowd" in cli("export a.json -o a.txt").err
    assert np.array_equal(imgseg.read_labels("a.txt", image=BLANK) > 0, mask)


def test_every_shape_of_labelme_is_one_object_in_every_format(cli):
    shapes = [
        {"label": "a", "shape_type": kind, "points": points}
        for kind, points in [
            ("circle", [[9, 9], [13, 9]]),
            ("line", [[20, 2], [28, 8]]),
            ("point", [[8, 24]]),
            ("rectangle", [[18, 20], [40, 26]]),
        ]
    ]
    pixels = imgseg.read_labels(write_json("a.json", labelme(*shapes)), read_as="objects")
    ran = cli("export a.json --export coco,labelme,yolo,geojson -d out")
    assert all(words in ran.err for words in ("no circles", "lines or points", "clipped"))
    kept = [{key: each[key] for key in shapes[0]} for each in load("out/a.labelme.json")["shapes"]]
    assert kept == shapes
    kinds = [each["geometry"]["type"] for each in load("out/a.geojson")["features"]]
    assert kinds == ["Polygon", "LineString", "Point", "Polygon"]
    for name in ("a.coco.json", "a.yolo.txt"):
        back = imgseg.read_labels(f"out/{name}", read_as="objects", image=pixels)
        assert np.count_nonzero(back != pixels) <= 2


def test_a_background_shape_cuts_a_hole_and_is_no_object(cli):
    shapes = box("a", 1, 1, 9, 9), box("_background_", 3, 3, 5, 5), box("__ignore__", 20, 0, 22, 2)
    write_json("a.json", labelme(*shapes))
    assert "cut out" in cli("export a.json -o b.json").err
    [annotation] = load("b.json")["annotations"]
    assert (
        annotation["area"] == coco.area(coco.frPyObjects(annotation["segmentation"], 32, 32)) == 60
    )


def test_simplify_and_ignore_apply_to_shapes(cli):
    ring = [1, 1, 5, 1.2, 9, 1, 9, 9, 1, 9]
    write_json("a.json", coco_file({1: "cat", 2: "dog"}, (1, [ring]), (2, square(12))))
    assert cli("export a.json --simplify 1 --ignore 2 -o b.json").status == 0
    [annotation] = load("b.json")["annotations"]
    assert (annotation["segmentation"], annotation["area"]) == ([[1, 1, 9, 1, 9, 9, 1, 9]], 64)


def test_files_are_joined_by_class_name(cli):
    write_json("x.json", coco_file({1: "cat", 2: "dog"}, (1, square(1)), (2, square(9))))
    write_json(
        "y.json", coco_file({1: "dog", 2: "bird"}, (1, square(1)), (2, square(9)), name="b.png")
    )
    assert cli("export x.json y.json -o m.json").status == 0
    assert [name for name, _ in objects_in(Path("m.json"))] == ["cat", "dog", "dog", "bird"]
    write_json("z.json", coco_file({1: "dog", 2: "cat"}, (2, square(1)), (1, square(9))))
    assert cli("score z.json --truth x.json --scores classes --json").row["mean_iou"] == 1
    save("a.png", BLANK)
    ran = cli("score a.png z.json --truth x.json --scores classes")
    assert ran.refused(1, "'cat' in x.json", "'dog' in z.json")


def test_each_picture_keeps_its_name_and_folders(cli):
    names = ["day/x.png", "night/x.png", "x.png", "10:00.png"]
    write_json("all.json", data_set(*[square(1)] * 4, names=names))
    for level, name in enumerate(names):
        save(f"im/{name}", BLANK + level)
    assert cli("export all.json --image im --csv t.csv --export coco -o b.json").status == 0
    assert [each["file_name"] for each in load("b.json")["images"]] == names
    table = np.genfromtxt("t.csv", None, delimiter=",", names=True)
    assert (table["input"].tolist(), table["mean_grey"].tolist()) == (names, [0, 1, 2, 3])
    rows = cli("export all.json --export labels -d out --json").rows
    assert [row["picture"] for row in rows[:-1]] == names
    assert imgseg.read_labels("all.json", image_name="x.png").any()


def test_our_own_exports_are_not_a_second_input(cli):
    write_json("lab/a.json", labelme(box("a", 1, 1, 4, 4), picture="a.png"))
    assert cli("export lab --export labelme,geojson,yolo,coco").status == 0
    assert cli("export lab -o all.json").status == 0
    assert len(load("all.json")["annotations"]) == 1


def test_a_void_value_is_left_out_of_a_mask(cli):
    save("m.png", np.uint8([[1, 255, 2]]))
    Path("n.txt").write_text("cat\ndog\n")
    assert "no name for 255" in cli("export m.png --names n.txt -o a.json").err
    assert cli("export m.png --names n.txt --ignore 255 -o a.json").status == 0
    assert [name for name, _ in objects_in(Path("a.json"))] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("n.txt", "export m.png --export yolo -o n.txt"),
        ("n.csv", "export m.png --csv n.csv"),
        ("n.csv", "score m.png --truth m.png --confusion n.csv"),
    ],
)
def test_the_names_file_is_never_replaced(cli, name, line):
    save("m.png", np.uint8([[0, 1]]))
    Path(name).write_text("cat\n")
    assert cli(f"{line} --names {name}").refused(2, "is read by this run")
    assert Path(name).read_text() == "cat\n"


def test_the_planes_of_a_stack_are_kept_apart(cli):
    planes = [feature(shapely.box(x, 1, x + 2, 3), objectType="annotation") for x in (1, 8)]
    planes[1]["geometry"]["plane"] = {"c": -1, "z": 1, "t": 0}
    path = write_json("a.geojson", collection(*planes))
    for frame, left in enumerate((1, 8)):
        columns = imgseg.read_labels(path, image=BLANK, frame=frame).any(axis=0).nonzero()[0]
        assert columns.tolist() == [left, left + 1]
    with pytest.raises(imgseg.InputError, match="several planes"):
        imgseg.read_labels(path, image=BLANK)


def test_annotations_come_through_a_pipe(cli):
    content = json.dumps(labelme(box("a", 1, 1, 4, 4), picture="a.png")).encode()
    assert cli("export - --export yolo -o -", stdin=content).out.startswith("0 0.031250 ")
