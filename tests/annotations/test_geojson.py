"""Reading GeoJSON, with GDAL's rasteriser as the oracle."""

import numpy as np
import pytest
import shapely
import tifffile
from rasterio import Affine
from rasterio.features import rasterize

from imgseg import InputError, read_image, read_labels
from tests.annotations.helpers import BLANK, SIZE, collection, feature, read, write_json
from tests.helpers import GEOTAGS

UTM = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}


@pytest.fixture
def scene(tmp_path):
    tifffile.imwrite(tmp_path / "scene.tif", BLANK, extratags=GEOTAGS)
    return read_image(tmp_path / "scene.tif")


def test_polygons_equal_gdal(random):
    for _ in range(100):
        hulls = (shapely.multipoints(random.normal(13, 9, (6, 2))).convex_hull for _ in range(2))
        geometry = shapely.symmetric_difference(*hulls)
        expected = rasterize([(geometry, 4)], SIZE)
        assert np.array_equal(read(feature(geometry, DN=4), image=BLANK), expected)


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


def test_the_children_of_a_qupath_annotation_are_objects():
    cells = [feature(shapely.box(x, 1, x + 1, 2), objectType="cell") for x in (1, 3)]
    parent = feature(shapely.box(0, 0, 5, 3), objectType="annotation", childObjects=cells)
    assert read([parent], image=BLANK, read_as="objects")[1, :6].tolist() == [1, 2, 1, 3, 1, 0]
