"""Coordinate systems against GDAL, and sizes on the ground against geodesics."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pyproj
import pytest
import rasterio
import shapely
import tifffile
from rasterio import Affine, warp
from rasterio.features import rasterize

import imgseg
from imgseg.io.geo import projections
from imgseg.runtime.notices import collect_notices
from tests.helpers import GEOTAGS

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # rasterio's own use of affine.

SIZE = 48, 64
POLAR = Affine(1e5, 0, -32e5, 0, -1e5, 32e5)
# Each has a longitude and latitude where it is used.
SYSTEMS = [
    ("EPSG:32633", 17, 50),
    ("EPSG:3857", 10, 60),
    ("EPSG:3413", -40, 70),
    ("EPSG:2263", -74, 40.7),  # US survey feet.
    ("EPSG:7415", 5, 52),  # With heights.
    ("EPSG:31467", 9, 50),  # Northing first, and another datum.
    ("EPSG:2053", 29, -26),  # Westing and southing.
    ("EPSG:4326", 10, 60),
    ("EPSG:4230", 10, 50),
    ("EPSG:4807", 3, 47),  # Grads from Paris.
    ("+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=37.5 +lon_0=-96 +datum=WGS84", -100, 40),
    ("+proj=tmerc +lon_0=3 +lat_0=2 +k=.99 +x_0=99 +ellps=intl +towgs84=90,9,3 +units=ft", 6, 9),
    ("+proj=tmerc +to_meter=0.5 +x_0=100", 5, 5),
    ("+proj=utm +zone=33 +south +datum=NAD83", 16, -20),
    ("+proj=merc +lat_ts=20 +lon_0=4", 9, 50),
    ("+proj=merc +k=.9", 9, 50),
    ("+proj=lcc +lat_1=30 +lat_2=40 +lat_0=20 +lon_0=4 +x_0=700", 9, 50),
    ("+proj=lcc +lat_1=46.8 +lat_0=46.8 +k_0=.9 +pm=paris +ellps=clrk80ign", 9, 50),
    ("+proj=laea +lat_0=20 +lon_0=4", 9, 50),
    ("+proj=stere +lat_0=-90 +lat_ts=-70 +lon_0=4", 50, -75),
    ("+proj=stere +lat_0=90 +k=.99 +lon_0=4", 50, 75),
    ("+proj=sinu +R=6371007.181", 90, 50),  # MODIS.
    ("+proj=omerc +lat_0=4 +lonc=100 +alpha=30 +gamma=20 +k=.99", 102, 5),
    ("+proj=omerc +no_uoff +lat_0=4 +lonc=100 +alpha=30 +gamma=20 +k=.99", 102, 5),
    ("+proj=moll", 90, 50),
    *(
        (f"+proj={name} +lat_0=40 +lon_0=4 +lat_1=30 +lat_2=45 +lat_ts=25", 9, 50)
        for name in ("aeqd", "eqdc", "stere", "sterea", "eqc", "cass", "gnom", "poly", "cea")
    ),
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def raster(crs, transform, size=SIZE, **options):
    shape = {"height": size[0], "width": size[1], "count": 1, "dtype": "uint8"}
    with rasterio.open("a.tif", "w", crs=crs, transform=transform, **shape, **options) as file:
        file.write(np.ones(size, "u1"), 1)
    return imgseg.read_image("a.tif")


def around(crs, longitude, latitude):
    (x,), (y,) = warp.transform("EPSG:4326", crs, [longitude], [latitude])
    step = 1e-4 if rasterio.CRS.from_user_input(crs).is_geographic else 10
    return Affine(step, 0, x - 32 * step, 0, -step, y + 24 * step)


def drawn(image, *shapes, crs=None):
    features = [{"type": "Feature", "geometry": shapely.geometry.mapping(s)} for s in shapes]
    content = {"type": "FeatureCollection", "features": features}
    if crs:
        content["crs"] = {"type": "name", "properties": {"name": crs}}
    with collect_notices() as notices:
        return imgseg.read_labels(json.dumps(content).encode(), image=image), " ".join(notices)


def by_gdal(shape, source, crs, transform, size=SIZE):
    return rasterize([warp.transform_geom(source, crs, shape)], size, transform=transform)


def geodesic(crs, transform, *box):
    """The area and perimeter, in metres, of a box of pixels."""
    system = pyproj.CRS(crs).to_2d()
    base = system.geodetic_crs
    x, y = shapely.get_coordinates(shapely.box(*box).segmentize(0.1)).T
    angles = pyproj.Transformer.from_crs(system, base, always_xy=True).transform(
        *transform * (x, y)
    )
    degrees = np.degrees(np.array(angles) * base.axis_info[0].unit_conversion_factor)
    return np.abs(system.get_geod().polygon_area_perimeter(*degrees))


# GDAL writes other keys in GeoTIFF 1.1 only for EPSG codes and for projections in other units.
@pytest.mark.parametrize(
    ("crs", "longitude", "latitude", "version"),
    [(*system, "1.0") for system in SYSTEMS]
    + [(*system, "1.1") for system in SYSTEMS if system[0].startswith(("EPSG", "+proj=tmerc"))],
)
def test_every_system_places_degrees_and_measures_the_ground(crs, longitude, latitude, version):
    transform = around(crs, longitude, latitude)
    image = raster(crs, transform, geotiff_version=version)
    shape = shapely.Point(longitude, latitude).buffer(4.3e-4, quad_segs=2)
    wanted = by_gdal(shape, "EPSG:4326", crs, transform)
    found, notices = drawn(image, shape)
    assert wanted.sum() > 10 and not notices
    assert np.array_equal(found, wanted)
    table = imgseg.measure(np.ones(SIZE, int), image)
    metres = {"m": 1, "ft": 0.3048, "us-ft": 1200 / 3937, "0.5 m": 0.5}[table["unit"][0]]
    area, _ = geodesic(crs, transform, 0, 0, 64, 48)
    _, perimeter = geodesic(crs, transform, 0.5, 0.5, 63.5, 47.5)  # Through the pixels' centres.
    assert table["physical_area"] * metres**2 == pytest.approx([area], 1e-5)
    assert table["physical_perimeter"] * metres == pytest.approx([perimeter], 1e-5)


@pytest.mark.parametrize("size", [SIZE, (600, 300)])
@pytest.mark.parametrize(
    ("crs", "bounds"),
    [
        ("EPSG:3857", (0, 0, 8e6, 13e6)),
        ("EPSG:4326", (150, 10, 230, 90)),
        ("EPSG:3413", (-3e6, -3e6, 3e6, 3e6)),
    ],
)
def test_sizes_follow_a_scale_that_varies_within_a_segment(crs, bounds, size):
    height, width = size
    transform = rasterio.transform.from_bounds(*bounds, width, height)
    labels = np.ones(size, int)
    labels[:, 40:] = 2
    table = imgseg.measure(labels, raster(crs, transform, size))
    for at, (left, right) in enumerate([(0, 40), (40, width)]):
        area, _ = geodesic(crs, transform, left, 0, right, height)
        _, perimeter = geodesic(crs, transform, left + 0.5, 0.5, right - 0.5, height - 0.5)
        assert table["physical_area"][at] == pytest.approx(area, 1e-3)
        assert table["physical_perimeter"][at] == pytest.approx(perimeter, 5e-3)


def test_only_pixels_off_the_globe_have_no_area():
    transform = rasterio.transform.from_bounds(-7e6, -7e6, 7e6, 7e6, 600, 600)
    radii = np.hypot(*(np.indices((600, 600)) - 299.5)) * transform.a
    image = raster("+proj=ortho +R=6371000", transform, (600, 600))
    areas = imgseg.measure(1 + (radii > 6.34e6), image)["physical_area"]
    cap = 2 * np.pi * 6371e3 * (6371e3 - np.sqrt(6371e3**2 - 6.34e6**2))
    assert areas[0] == pytest.approx(cap, 5e-3) and np.isnan(areas[1])
    assert imgseg.measure(np.zeros((600, 600), int), image)["physical_area"].size == 0


@pytest.mark.parametrize("dialect", ["WKT1_ESRI", "WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize(
    ("crs", "epsg"),
    [
        *((f"EPSG:{code}", code) for code in (32633, 2263, 3035, 4326)),
        ("EPSG:7415", 28992),
        ("+proj=laea +lat_0=1 +ellps=GRS80", None),
    ],
)
def test_a_prj_names_the_exported_geojson(cli, crs, epsg, dialect):
    PIL.Image.fromarray(np.eye(4, dtype="u1")).save("a.png")
    Path("a.pgw").write_text("1\n0\n0\n-1\n20\n30\n")
    Path("a.prj").write_text(pyproj.CRS(crs).to_wkt(dialect, pretty=True))
    image = imgseg.read_image("a.png")
    assert image.metadata.crs.epsg == epsg
    assert cli("export a.png -o a.geojson").status == 0
    name = json.loads(Path("a.geojson").read_text())["crs"]["properties"]["name"]
    wanted = rasterio.CRS.from_user_input(epsg or crs)
    assert rasterio.CRS.from_user_input(name).to_dict() == wanted.to_dict()
    assert np.array_equal(imgseg.read_labels("a.geojson", image=image), np.eye(4))


def test_a_prj_or_a_projection_that_cannot_be_read_is_told():
    tifffile.imwrite("a.tif", np.ones((2, 2), "u1"), extratags=GEOTAGS[:2])
    Path("a.prj").write_text("PROJCS[")
    keys = (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3076, 0, 1, 9001))
    tifffile.imwrite("b.tif", np.ones((2, 2), "u1"), extratags=[*GEOTAGS[:2], keys])
    with collect_notices() as notices:
        assert imgseg.read_image("a.tif").metadata.crs is None
        table = imgseg.measure(np.ones((2, 2), int), imgseg.read_image("b.tif"))
    assert table["physical_area"] == [400]
    assert "a.prj" in notices[0] and "not on the ground" in notices[1]


@pytest.mark.parametrize("source", ["EPSG:7415", "EPSG:4326", "EPSG:3035", "EPSG:3857"])
def test_a_named_system_is_reprojected_with_x_first(source):
    transform = around("EPSG:7415", 5, 52)
    (x,), (y,) = warp.transform("EPSG:4326", source, [5], [52])
    shape = shapely.Point(x, y).buffer(1e-3 if source == "EPSG:4326" else 103)
    name = f"urn:ogc:def:crs:{source.replace(':', '::')}"
    found, _ = drawn(raster("EPSG:7415", transform), shape, crs=name)
    assert found.any() and np.array_equal(found, by_gdal(shape, source, "EPSG:7415", transform))


def test_long_edges_are_drawn_as_gdal_does_and_their_curve_is_told():
    image, greenland = raster("EPSG:3413", POLAR, (64, 64)), shapely.box(-55, 65, -25, 80)
    for shape, is_told in ((shapely.box(-75, 65, -15, 80), True), (greenland.segmentize(1), False)):
        found, notices = drawn(image, shape)
        assert np.array_equal(found, by_gdal(shape, "EPSG:4326", "EPSG:3413", POLAR, (64, 64)))
        assert ("-segmentize" in notices) == is_told
    assert drawn(image, greenland)[0].sum() == 160


def test_the_far_side_of_the_globe_is_not_drawn_but_both_sides_of_the_antimeridian_are():
    antarctic = shapely.Polygon(
        [(longitude, -70) for longitude in range(-180, 180, 10)] + [(0, -71)]
    )
    found, notices = drawn(raster("EPSG:3413", POLAR), antarctic)
    assert not found.any() and notices
    transform = around("EPSG:32660", 180, 50)
    sides = [shapely.Point(x, 50).buffer(7e-4) for x in (179.999, -179.999)]
    wanted = sum(by_gdal(each, "EPSG:4326", "EPSG:32660", transform) for each in sides)
    assert np.array_equal(drawn(raster("EPSG:32660", transform), *sides)[0], wanted)


@pytest.mark.parametrize("name", [None, "urn:ogc:def:crs:OGC:1.3:CRS84"])
def test_degrees_take_the_datum_shift_that_gdal_chooses(name):
    crs = "ESRI:102003"  # It is on NAD83, and has no EPSG code.
    (x,), (y,) = warp.transform("EPSG:4326", crs, [-100], [40])
    transform = Affine(0.1, 0, x - 3.2, 0, -0.1, y + 2.4)
    shape = shapely.Point(-100, 40).buffer(1.3e-5, quad_segs=2)
    found, _ = drawn(raster(crs, transform), shape, crs=name)
    assert found.any() and np.array_equal(found, by_gdal(shape, "EPSG:4326", crs, transform))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4269"])
def test_shapes_wrap_around_the_globe(crs):
    # One lies in the west, one crosses the prime meridian, and one is cut at the antimeridian.
    halves = shapely.box(170, -50, 180, -30) | shapely.box(-180, -50, -160, -30)
    shapes = shapely.box(-100, 20, -60, 50), shapely.box(-20, 0, 30, 10), halves
    usual, from_zero = (Affine(10, 0, west, 0, -10, 90) for west in (-180, 0))
    wanted = np.roll(rasterize(shapes, (18, 36), transform=usual), 18, axis=1)
    found, notices = drawn(raster(crs, from_zero, (18, 36)), *shapes)
    assert np.array_equal(found, wanted) and not notices
    found, _ = drawn(raster(crs, usual, (18, 36)), shapely.box(260, 20, 300, 50))
    assert np.array_equal(found, rasterize(shapes[:1], (18, 36), transform=usual))


def test_a_projected_shape_across_the_antimeridian_stays_whole_in_degrees():
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:32660", [180], [50])
    shape, transform = shapely.Point(x, y).buffer(100), Affine(1e-4, 0, 179.997, 0, -1e-4, 50.002)
    longitudes, latitudes = warp.transform("EPSG:32660", "EPSG:4326", *shape.exterior.xy)
    whole = shapely.Polygon(zip(np.mod(longitudes, 360), latitudes, strict=True))
    found, notices = drawn(raster("EPSG:4326", transform), shape, crs="EPSG:32660")
    assert np.array_equal(found, rasterize([whole], SIZE, transform=transform)) and not notices


def test_small_numbers_that_miss_as_degrees_are_in_a_local_grid():
    image = raster("+proj=tmerc +lat_0=50 +lon_0=100", Affine(1, 0, 0, 0, -1, 48))
    found, notices = drawn(image, shapely.box(2, 2, 6, 7))
    assert found.sum() == 20 and "map's unit" in notices


def test_shapes_that_draw_no_pixel_are_told():
    blank, seen = np.zeros(SIZE, "u1"), shapely.box(1, 1, 5, 5)
    assert not drawn(blank, seen)[1]
    assert "1 of 2" in drawn(blank, seen, shapely.box(7.1, 7.1, 7.2, 7.2))[1]
    assert "1 of the GeoJSON's 2" in drawn(blank, seen, shapely.box(99, 1, 101, 5))[1]


@pytest.mark.parametrize("name", ["EPSG:999999", "+proj=longlat +ellps=intl +nadgrids=./a.tif"])
def test_a_system_that_is_unknown_or_names_a_file_is_refused(name):
    with pytest.raises(imgseg.InputError, match="give an EPSG code"):
        drawn(raster("EPSG:3413", POLAR), shapely.box(1, 1, 2, 2), crs=name)


def test_proj_is_offline_whatever_the_caller_chose(monkeypatch):
    image, seen, real = raster("EPSG:3413", POLAR), [], projections._transformer

    def watched(*systems):
        seen.append(pyproj.network.is_network_enabled())
        return real(*systems)

    monkeypatch.setattr(projections, "_transformer", watched)
    pyproj.network.set_network_enabled(True)
    try:  # Both systems are on WGS 84, so no grid would be fetched even if this failed.
        imgseg.measure(drawn(image, shapely.box(-55, 75, -45, 80))[0], image)
        assert pyproj.network.is_network_enabled()
    finally:
        pyproj.network.set_network_enabled(None)
    assert seen and not any(seen)


def test_a_plain_picture_does_not_import_pyproj():
    PIL.Image.fromarray(np.eye(4, dtype="u1")).save("a.png")
    Path("a.json").write_text('{"type": "Point", "coordinates": [1, 1]}')
    script = (
        "import sys, imgseg, imgseg.batch.exports\n"
        "image = imgseg.read_image('a.png')\n"
        "imgseg.measure(imgseg.read_labels('a.json', image=image), image)\n"
        "sys.exit('pyproj' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
