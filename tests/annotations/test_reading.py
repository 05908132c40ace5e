"""Annotations against pycocotools, GDAL's rasteriser and shapely."""

import base64
import io
import json
import unicodedata
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco
from rasterio import Affine
from rasterio.features import rasterize

from imgseg import InputError, read_image, read_labels
from imgseg.annotations.coco import decode_run_lengths, encode_run_lengths
from tests.annotating import box, labelme, write_json
from tests.helpers import GEOTAGS

# pycocotools decodes through a class that predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZE = HEIGHT, WIDTH = 24, 31
BLANK = np.zeros(SIZE, np.uint8)
UTM = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}


def read(content, **options):
    return read_labels(json.dumps(content).encode(), **options)


def data_set(*segmentations, names=("a.png",), **more):
    images = [
        {"id": 7 + n, "file_name": name, "height": HEIGHT, "width": WIDTH}
        for n, name in enumerate(names)
    ]
    annotations = [
        {"image_id": 7 + n % len(names), "category_id": 3, "segmentation": each, **more}
        for n, each in enumerate(segmentations)
    ]
    return {"images": images, "annotations": annotations, "categories": [{"id": 3, "name": "cat"}]}


def feature(geometry, **properties):
    mapped = shapely.geometry.mapping(geometry)
    return {"type": "Feature", "geometry": mapped, "properties": properties}


def collection(*features, **more):
    return {"type": "FeatureCollection", "features": features, **more}


@pytest.fixture
def scene(tmp_path):
    tifffile.imwrite(tmp_path / "scene.tif", BLANK, extratags=GEOTAGS)
    return read_image(tmp_path / "scene.tif")


@pytest.mark.parametrize("step", [1e-9, 0.1, 0.5, 1])
def test_coco_polygons_equal_pycocotools(random, step):
    for _ in range(150):
        spread = random.choice([4, 20, 200])
        lengths = 2 * random.integers(3, 9, random.integers(1, 3))
        parts = [(np.rint(random.normal(13, spread, n) / step) * step).tolist() for n in lengths]
        expected = coco.decode(coco.merge(coco.frPyObjects(parts, *SIZE)))
        assert np.array_equal(read(data_set(parts)), 3 * expected)


@given(arrays(bool, SIZE))
def test_both_kinds_of_run_length_equal_pycocotools(mask):
    text = coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    counts = decode_run_lengths(text)
    assert encode_run_lengths(counts) == text
    for each in (text, counts.tolist()):
        assert np.array_equal(read(data_set({"size": SIZE, "counts": each}, iscrowd=1)), 3 * mask)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=9))
def test_long_runs_are_written_as_pycocotools_writes_them(counts):
    text = coco.frPyObjects({"counts": counts, "size": [1, sum(counts)]}, 1, sum(counts))["counts"]
    assert encode_run_lengths(np.array(counts)) == text.decode()
    assert decode_run_lengths(text.decode()).tolist() == counts


def test_coco_boxes_ids_and_pictures():
    assert read(data_set([], bbox=[2, 3, 4, 5])).sum() == 3 * 20
    from_zero = data_set([], bbox=[2, 3, 4, 5], category_id=0)
    assert read(from_zero).sum() == 20
    triangles = [[[0, 0, 9, 0, 0, side]] for side in (4, 8, 12)]
    content = data_set(*triangles, names=["x\\é.jpg", "y/é.jpg", "z.jpg"])
    accent = unicodedata.normalize("NFD", "é")
    areas = [
        read(content, image_name=n).sum() for n in (f"p/x/{accent}.jpg", "y/é.labels.png", "z")
    ]
    assert areas == [read(data_set(each)).sum() for each in triangles]
    for name, words in ((None, "3 images"), ("é.jpg", "both"), ("w.png", "no image named w.png")):
        with pytest.raises(InputError, match=words):
            read(content, image_name=name)


def test_polygons_equal_gdal(random):
    for _ in range(100):
        hulls = (shapely.multipoints(random.normal(13, 9, (6, 2))).convex_hull for _ in range(2))
        geometry = shapely.symmetric_difference(*hulls)
        expected = rasterize([(geometry, 4)], SIZE)
        assert np.array_equal(read(feature(geometry, DN=4), image=BLANK), expected)


def test_each_shape_of_labelme():
    centres = shapely.points(*np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5))
    path, corners = [[2.2, 3], [20, 9.1], [28.01, 30]], [[9.2, 1], [20, 6], [15, 17.1], [4.2, 12.1]]
    for form, points, geometry, reach in (
        ("polygon", path, shapely.Polygon(path), 0),
        (None, path, shapely.Polygon(path), 0),
        ("rectangle", [[20, 9], [3, -4]], shapely.box(3, -4, 20, 9), 0),
        ("oriented_rectangle", corners, shapely.Polygon(corners), 0),
        ("circle", [[9, 9], [12, 13.1]], shapely.Point(9, 9), np.hypot(3, 4.1)),
        ("line", path[:2], shapely.LineString(path[:2]), 5),
        ("linestrip", path, shapely.LineString(path), 5),
        ("point", path[:1], shapely.Point(path[0]), 5),
        ("points", path, shapely.MultiPoint(path), 5),
    ):
        content = labelme({"label": "a", "shape_type": form, "points": points}, size=SIZE)
        assert np.array_equal(read(content), shapely.distance(geometry, centres) <= reach), form


@pytest.mark.parametrize(("left", "top"), [(3, 2), (-2, -1), (28, 22), (40, 0), (-9, 0)])
def test_an_embedded_mask_of_labelme(random, left, top):
    mask, file = random.random((4, 6)) < 0.5, io.BytesIO()
    PIL.Image.fromarray(mask.astype(np.uint8)).save(file, "png")
    shape = box("a", left, top, left + 5, top + 3) | {"shape_type": "mask"}
    shape["mask"] = base64.b64encode(file.getvalue()).decode()
    expected = np.zeros((99, 99), bool)
    expected[top + 20 : top + 24, left + 20 : left + 26] = mask
    assert np.array_equal(read(labelme(shape, size=SIZE)), expected[20:, 20:][:HEIGHT, :WIDTH])


def test_classes_groups_holes_and_ignored_shapes():
    content = labelme(
        box("pear", 0, 0, 1, 1, group_id=0),
        box("apple", 1, 0, 5, 1),
        box("_background_", 2, 0, 3, 1),
        box("pear", 5, 0, 6, 1, group_id=0),
        box("pear", 6, 0, 7, 1),
        box("__ignore__", 4, 0, 5, 1),
        size=(1, 8),
    )
    assert read(content).tolist() == [[2, 1, 0, 1, None, 2, 2, 0]]
    assert read(content, read_as="objects").tolist() == [[1, 2, 0, 2, None, 1, 3, 0]]
    assert read(content, names={"pear": 9, "apple": 4}).tolist() == [[9, 4, 0, 4, None, 9, 9, 0]]
    with pytest.raises(InputError, match="'pear'"):
        read(content, names=["apple"])


def test_a_folder_shares_its_numbers(tmp_path):
    for name, label in zip("abcde", ("pear", "apple", "2", "0", "Äpfel"), strict=True):
        write_json(tmp_path / f"{name}.json", labelme(box(label, 0, 0, 1, 1)))
    (tmp_path / "broken.json").write_text("{")
    assert [read_labels(tmp_path / f"{name}.json").max() for name in "abcde"] == [4, 3, 2, 1, 5]


@pytest.mark.parametrize(
    "text",
    [
        "dog\ncafé au lait\n",
        "\ufeff__ignore__\r\n_background_\r\ndog \r\ncafe\u0301 au lait\r\n\r\n",
        "2: café au lait\n7: dog",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncafé au lait:9,9,9::",
    ],
)
def test_names_files(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read(labelme(box("café au lait", 0, 0, 1, 1)), names=tmp_path / "names.txt").max() == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_the_same_however_it_was_saved(encoding):
    content = labelme(box("żółw", 1, 1, 4, 3), box("a", 3, 2, 6, 5))
    text = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    assert np.array_equal(read_labels(text.encode(encoding)), read(content))


def test_geojson_on_the_map(scene):
    ring = shapely.Point(500150, 4099880).buffer(90) - shapely.Point(500140, 4099880).buffer(30)
    expected = rasterize([ring], SIZE, transform=Affine(10, 0, 500000, 0, -10, 4100000))
    raised = feature(shapely.force_3d(ring, 5), Class="lake", id=None)
    nowhere = {"type": "Feature", "geometry": None, "properties": None}
    for more in ({"crs": UTM}, {}):
        assert np.array_equal(read(collection(raised, nowhere, **more), image=scene), expected)
    with pytest.raises(InputError, match="not georeferenced"):
        read(collection(raised, crs=UTM), image=BLANK)
    with pytest.raises(InputError, match="`image`"):
        read(collection(raised))


def test_any_property_can_hold_the_class(tmp_path):
    for name, covers in (("a", ["wood", None]), ("b", ["field"])):
        features = [feature(shapely.box(x, 0, x + 1, 1), Cover=c) for x, c in enumerate(covers)]
        write_json(tmp_path / f"{name}.geojson", collection(*features))
    path = tmp_path / "a.geojson"
    assert read_labels(path, image=BLANK)[0, :3].tolist() == [1, 1, 0]
    assert read_labels(path, image=BLANK, class_key="cover")[0, :3].tolist() == [3, 2, 0]
    with pytest.raises(InputError, match="'kind'; the first has cover"):
        read_labels(path, image=BLANK, class_key="kind")


def test_geojson_from_qupath_and_from_qgis_on_a_plain_picture(scene):
    classes = {"name": "Tumor"}, {"names": ["Tumor", "Positive"]}, None
    cells = [
        feature(shapely.box(x, 0, x + 1, 1), objectType="cell", classification=each)
        for x, each in enumerate(classes)
    ]
    assert read(cells, image=scene)[0, :4].tolist() == [1, 2, 3, 0]
    assert read(feature(shapely.box(1, -3, 2, -2)), image=BLANK).nonzero() == (2, 1)
    marks = shapely.GeometryCollection([shapely.Point(9, 9), shapely.LineString([(1, 1), (3, 1)])])
    assert np.argwhere(read(feature(marks), image=BLANK)).tolist() == [
        [1, 1],
        [1, 2],
        [1, 3],
        [9, 9],
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"shapes": [', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[" * 10**6, "nested too deeply|not valid JSON"),
        ('{"shapes": "é"}'.encode("cp1252"), "not UTF-8"),
        ({"some": "settings"}, "not labelme, COCO or GeoJSON"),
        ([{"image_id": 1}], "not labelme, COCO or GeoJSON"),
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
        (data_set({"size": SIZE, "counts": "o" * 99 + "0"}), "longer than any"),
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
