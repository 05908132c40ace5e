"""GeoTIFF, with GDAL through rasterio as the writer and the oracle."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

import imgseg
from imgseg import Image, InputError, decode_qtd, encode_qtd, read_image, read_labels, write_labels
from imgseg.core.label_map import VOID
from imgseg.core.window import Window
from imgseg.io.derived import as_mean, as_overlay
from imgseg.io.label_maps import natural_label_format, read_truths
from imgseg.io.tiff import writing
from imgseg.io.write import encode_image, natural_format, write_image
from imgseg.runtime.notices import collect_notices
from tests.helpers import GEOTAGS, halves, nodata, save

pytestmark = [
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
    pytest.mark.filterwarnings("ignore:Use `@` matmul"),  # rasterio's own use of affine.
]

NORTH_UP = Affine(10, 0, 500000, 0, -20, 4100000)
SHEARED = Affine(8, 3, 500000, 2, -9, 4100000)
KEPT = np.indices((48, 64))[1] >= 32


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_gdal(pixels, then=lambda file: None, path="in.tif", **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    count, height, width = bands.shape
    options = {"driver": "GTiff", "crs": "EPSG:32633", "transform": NORTH_UP} | options
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=bands.dtype, **options
    ) as file:
        file.write(bands)
        then(file)
    return path


def ramp(dtype="u1", bands=1):
    levels = np.indices((48, 64, bands)).sum(axis=0) + 1
    return levels.astype(dtype).squeeze()


def archived(path):
    write_image("out.tif", decode_qtd(encode_qtd(read_image(path, stored=True))))
    return rasterio.open("out.tif")


@pytest.mark.parametrize("transform", [NORTH_UP, SHEARED, Affine(1, 0, 5, 0, 2, 7)])
@pytest.mark.parametrize("raster_type", ["Area", "Point"])
def test_the_transform_is_gdals_and_label_maps_keep_it(transform, raster_type):
    by_gdal(ramp(), lambda file: file.update_tags(AREA_OR_POINT=raster_type), transform=transform)
    image = read_image("in.tif")
    assert image.metadata.transform == pytest.approx(transform[:6])
    assert natural_label_format(3, image.metadata) == "tif"
    write_labels("labels.tif", KEPT, image=image)
    with rasterio.open("labels.tif") as file, rasterio.open("in.tif") as source:
        assert (file.transform, file.crs, file.nodata) == (transform, source.crs, 0)
        assert image.metadata.pixel_size == (*map(pytest.approx, source.res), "m")
        assert np.array_equal(file.dataset_mask() > 0, KEPT)
    assert type(read_labels("labels.tif")) is np.ndarray
    assert np.array_equal(read_truths("labels.tif"), [KEPT])


@pytest.mark.parametrize(
    ("crs", "options", "wanted"),
    [
        ("EPSG:32633", {}, ("urn:ogc:def:crs:EPSG::32633", "m", 1)),
        ("EPSG:3857", {"geotiff_version": "1.1"}, ("urn:ogc:def:crs:EPSG::3857", "m", 1)),
        ("EPSG:2263", {}, ("urn:ogc:def:crs:EPSG::2263", "us-ft", pytest.approx(0.3048006096))),
        ("EPSG:4326", {}, ("urn:ogc:def:crs:OGC:1.3:CRS84", "degree", None)),
        ("+proj=laea +lat_0=1 +lon_0=2 +ellps=GRS80 +units=m", {}, (None, "m", 1)),
    ],
)
def test_the_coordinate_system_has_its_name_and_unit(crs, options, wanted):
    found = read_image(by_gdal(ramp(), crs=crs, **options)).metadata.crs
    assert (found.urn, found.unit, found.metres) == wanted


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("raster_type", [1, 2])
def test_a_turned_pixel_keeps_its_place_on_the_map(orientation, raster_type):
    keys = (34735, "H", 12, (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633))
    tags = [*GEOTAGS[:2], keys, (274, "H", 1, orientation)]
    tifffile.imwrite("in.tif", np.arange(15, dtype="u1").reshape(3, 5), extratags=tags)
    write_image("out.tif", read_image("in.tif"))
    with rasterio.open("in.tif") as before, rasterio.open("out.tif") as after:
        centres = [before.xy(*place) for place in np.ndindex(3, 5)]
        assert [value for [value] in after.sample(centres)] == list(range(15))
        assert not np.array_equal(after.read(), before.read())


def test_control_points_turn_with_the_picture():
    points = (0, 0, 0, 10, 20, 0, 5, 0, 0, 60, 20, 0, 1, 3, 0, 20, 50, 0)
    tags = [(33922, "d", 18, points), GEOTAGS[2], (274, "H", 1, 6)]
    tifffile.imwrite("in.tif", np.zeros((3, 5), "u1"), extratags=tags)
    write_image("out.tif", read_image("in.tif"))
    with rasterio.open("out.tif") as file:
        assert [(p.col, p.row, p.x) for p in file.gcps[0]] == [(3, 0, 10), (3, 5, 60), (0, 1, 20)]


def test_a_window_moves_control_points_and_a_camera_model():
    model = [0.0, 0.0, 24.0, 32.0, *[1.0] * 88]  # The third and fourth are a row and a column.
    points = (20, 10, 0, 5, 6, 0, 40, 30, 0, 7, 8, 0)
    tags = [(33922, "d", 12, points), (50844, "d", 92, model)]
    tifffile.imwrite("in.tif", ramp(), extratags=tags)
    write_image("out.tif", Window(16, 4, 64, 48).crop(read_image("in.tif")))
    with rasterio.open("out.tif") as file:
        assert [(p.col, p.row, p.x) for p in file.gcps[0]] == [(4, 6, 5), (24, 26, 7)]
        assert (file.rpcs.samp_off, file.rpcs.line_off) == (16, 20)


def test_control_points_are_carried_but_give_no_pixel_size():
    points = [GroundControlPoint(row, col, col * 2, row * 3) for row, col in np.ndindex(2, 2)]
    assert read_image(by_gdal(ramp(), gcps=points, transform=None)).metadata.pixel_size is None
    with archived("in.tif") as file:
        assert [(point.x, point.y) for point in file.gcps[0]] == [(0, 0), (2, 0), (0, 3), (2, 3)]


@pytest.mark.parametrize(
    "names",
    ["a.tif a.tfw", "a.png a.pgw", "a.jpg a.jgw", "a.png a.wld", "a.tiff a.tiffw", "A.JPG A.JGW"],
)
def test_a_world_file_places_the_picture(names):
    picture, world = names.split()
    save(picture, ramp())
    with open(world, "wb") as file:  # noqa: PTH123
        file.write(b"8\r\n2\r\n3\r\n-9.0\r\n 5e5\r\n4100000\r\n\r\n")
    image = read_image(picture)
    assert natural_format(image) == "tif"
    write_image("out.tif", image)
    with rasterio.open(picture) as before, rasterio.open("out.tif") as after:
        assert after.transform == before.transform != Affine.identity()


def test_a_files_own_place_counts_before_a_world_file_and_a_bad_one_is_told(tmp_path):
    (tmp_path / "in.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert read_image(by_gdal(ramp())).metadata.transform == NORTH_UP[:6]
    (tmp_path / "in.pgw").write_text("1\n0\n")
    with collect_notices() as notices:
        assert read_image(save("in.png", ramp())).metadata.transform is None
    assert "in.pgw" in notices[0]


@pytest.mark.parametrize("crs", ["EPSG:2263", "EPSG:4326", "+proj=laea +lat_0=1 +ellps=GRS80"])
def test_aux_xml_and_prj_give_the_coordinate_system(crs, tmp_path):
    def describe(file):
        file.scales, file.descriptions = [0.5], ["depth"]

    by_gdal(ramp(), describe, "in.png", driver="PNG", crs=crs, transform=SHEARED)
    wanted = rasterio.crs.CRS.from_user_input(crs)
    with archived("in.png") as file:
        assert (file.transform, file.scales, file.descriptions) == (SHEARED, (0.5,), ("depth",))
        assert file.crs.to_dict() == wanted.to_dict()
    (tmp_path / "in.png.aux.xml").unlink()
    (tmp_path / "in.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    (tmp_path / "in.prj").write_text(wanted.to_wkt(version="WKT1_ESRI"))
    with archived("in.png") as file:
        assert file.crs.to_dict() == wanted.to_dict()


@pytest.mark.parametrize("layout", ["internal", "beside", "overviews", "cog"])
@pytest.mark.parametrize(("dtype", "bands"), [("u1", 3), ("i2", 1)])
def test_gdals_mask_leaves_pixels_out_and_is_written_back(layout, dtype, bands):
    def add_mask(file):
        file.write_mask(KEPT)
        if layout == "overviews":
            file.build_overviews([2, 4])

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=layout != "beside"):
        path = by_gdal(ramp(dtype, bands), add_mask)
    if layout == "cog":
        options = {"blocksize": 16, "compress": "jpeg" if dtype == "u1" else "lzw"}
        rasterio.shutil.copy("in.tif", path := "cog.tif", driver="COG", **options)
    image = read_image(path)
    assert image.channels == bands
    assert np.array_equal(image.valid, KEPT)
    with archived(path) as file:
        assert (file.count, file.dataset_mask().tolist()) == (bands, (KEPT * 255).tolist())
    if dtype == "u1":
        assert np.array_equal(read_image(encode_image(image, "png")).valid, KEPT)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("f4", float(np.finfo("f4").min)), ("f4", np.nan), ("i2", -9999), ("u1", 255), ("u1", None)],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"compress": "deflate", "predictor": 2}, {"interleave": "band"}, {"tiled": False}],
)
def test_absent_tiles_read_as_gdal_reads_them(dtype, value, options):
    pixels = ramp(dtype, 2)
    pixels[:32] = value or 0
    options = {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True} | options
    by_gdal(pixels, nodata=value, **options)
    assert 0 in tifffile.TiffFile("in.tif").pages[0].databytecounts
    image = read_image("in.tif")
    assert np.array_equal(image, pixels, equal_nan=True)
    assert image.valid is None if value is None else image.valid.sum() == 16 * 64


@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
@pytest.mark.parametrize(
    "options", [{}, {"interleave": "band"}, {"tiled": True, "blockxsize": 48, "blockysize": 32}]
)
@pytest.mark.parametrize("holes", ["one band", "shared", "apart", "alpha", "none"])
def test_lerc_reads_as_gdal_reads_it(compress, options, holes):
    pixels = ramp("f4", 1 if holes == "one band" else 3)
    if holes == "alpha":
        pixels = np.dstack([ramp("u1", 3) * KEPT[..., None], np.uint8(255) * KEPT])
        options = options | {"photometric": "rgb", "alpha": "yes"}
    elif holes != "none":
        (pixels[..., 1] if holes == "apart" else pixels)[~KEPT] = np.nan
    image = read_image(by_gdal(pixels, compress=compress, **options))
    if holes == "apart":  # Older GDAL does not store these as they were given.
        with rasterio.open("in.tif") as file:
            pixels = np.moveaxis(file.read(), 0, 2)
    else:
        assert image.valid is None if holes == "none" else np.array_equal(image.valid, KEPT)
    assert np.array_equal(image, pixels, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"nbits": 2}),
        ("u1", {"nbits": 4}),
        ("u1", {"nbits": 4, "photometric": "miniswhite"}),
        *((dtype, {"photometric": "miniswhite"}) for dtype in ("u1", "u2", "i2", "f4")),
    ],
)
def test_nodata_and_scale_follow_samples_that_are_rescaled(dtype, options):
    def describe(file):
        file.scales, file.offsets = [0.5], [7]

    pixels = np.where(KEPT, 2, 1).astype(dtype)
    image = read_image(by_gdal(pixels, describe, nodata=1, **options))
    assert np.array_equal(image.valid, KEPT)
    [scale], [offset] = image.metadata.scales, image.metadata.offsets
    assert image.pixels[0, -1] * scale + offset == pytest.approx(2 * 0.5 + 7)
    assert np.array_equal(read_labels("in.tif").data, pixels)


@pytest.mark.parametrize(("dtype", "opaque"), [("u2", 65535), ("i2", 32767), ("f4", 1)])
def test_an_alpha_of_255_is_opaque_in_any_type(dtype, opaque):
    pixels = np.dstack([ramp(dtype, 3), KEPT * 255]).astype(dtype)
    image = read_image(by_gdal(pixels, photometric="rgb", alpha="yes"))
    assert np.array_equal(image.pixels[..., 3], KEPT * opaque)


@pytest.mark.parametrize("options", [{}, {"tiled": True, "blockxsize": 48, "blockysize": 32}])
def test_jpeg_bands_read_as_gdal_reads_them(options):
    by_gdal(ramp("u1", 3), compress="jpeg", interleave="band", **options)
    with rasterio.open("in.tif") as file:
        wanted = np.moveaxis(file.read(), 0, 2).astype(int)
    assert np.abs(read_image("in.tif").pixels - wanted).max() <= 1


def test_scales_units_and_names_pass_through_qtd():
    wanted = (0.01, 1, 2), (273.15, 0, 0), ("K", None, "µm"), ("red", "<nir> & 赤", None)

    def describe(file):
        file.scales, file.offsets = wanted[:2]
        file.units, file.descriptions = ([text or "" for text in texts] for texts in wanted[2:])

    picked = read_image(by_gdal(ramp("i2", 3), describe)).take_bands([1, 0]).metadata
    assert (picked.band_names, picked.scales) == (("<nir> & 赤", "red"), (1, 0.01))
    with archived("in.tif") as file:
        assert (file.scales, file.offsets, file.units, file.descriptions) == wanted


@pytest.mark.parametrize(("dtype", "options"), [("u1", {}), ("u1", {"nbits": 4}), ("u2", {})])
def test_class_numbers_and_their_colours_pass_through_qtd_exactly(cli, dtype, options):
    classes = (ramp(dtype) % 4 * 5).astype(dtype)
    colours = {0: (0, 0, 0, 0), 5: (200, 10, 0, 255), 10: (200, 10, 0, 255), 15: (1, 2, 3, 255)}
    by_gdal(classes, lambda file: file.write_colormap(1, colours), nodata=0, **options)
    assert read_image("in.tif").pixels[0, :4].tolist() == [list(colours[n]) for n in classes[0, :4]]
    assert "exactly" in cli("compress in.tif -m qtd --max-error 9").err
    assert cli("decompress in.qtd").status == 0
    with rasterio.open("in.restored.tif") as file:
        assert np.array_equal(file.read(1), classes)
        assert (file.nodata, {n: file.colormap(1)[n] for n in colours}) == (0, colours)
    assert ("colour table" in cli("decompress in.qtd -o out.png").err) == (dtype == "u2")
    assert np.array_equal(PIL.Image.open("out.png"), classes)
    assert dtype == "u2" or np.array_equal(read_image("out.png"), read_image("in.tif"))


@pytest.mark.parametrize(("dtype", "value"), [("i2", 0), ("u1", 7), ("f4", 0), ("f4", -9999)])
def test_a_mean_that_equals_nodata_is_not_lost(dtype, value):
    image = Image(np.array([[value - 1, value + 1, value]], dtype), nodata=value)
    write_image("mean.tif", as_mean(image, np.full((1, 3), value, dtype)))
    with rasterio.open("mean.tif") as file:
        assert file.read_masks(1).tolist() == [[255, 255, 0]]
        assert np.abs(file.read(1) - float(value)).max() <= (1 if dtype != "f4" else 0.05)


def test_a_format_names_what_it_drops_but_an_overlay_is_quiet():
    def describe(file):
        file.scales, file.descriptions = [2], ["height"]

    image = read_image(by_gdal(ramp(), describe, nodata=0))
    with collect_notices() as notices:
        overlays = [as_overlay(image, ramp("u1", 3), name) for name in ("png", "jpg", "tif")]
        for overlay, name in zip(overlays, ("png", "jpg", "tif"), strict=True):
            write_image(f"overlay.{name}", overlay)
        assert notices == []
        write_image("out.png", image)
        write_labels("labels.npy", KEPT, image=image)
    assert notices[0].endswith("georeferencing, nodata value, scale and offset, band names")
    assert notices[1].endswith(": georeferencing")
    with rasterio.open("overlay.tif") as file:
        assert (file.transform, file.scales, file.nodata) == (NORTH_UP, (1, 1, 1), None)


@pytest.mark.parametrize(
    ("dtype", "value"), [("f4", np.nan), ("f4", -3.4e38), ("f8", -0.5), ("u1", 255), ("u1", 0)]
)
def test_what_is_missing_from_a_truth_is_void(dtype, value):
    truth = halves(1, 2, dtype)
    truth[:4] = value
    tifffile.imwrite("truth.tif", truth, extratags=nodata(value))
    wanted = np.where(np.indices(truth.shape)[0] < 4, VOID, halves(1, 2, int))
    assert np.array_equal(read_truths("truth.tif"), [wanted])
    labels = read_labels("truth.tif")
    assert np.array_equal(labels.mask, wanted == VOID)
    assert imgseg.agreement(halves(5, 6), [labels, labels], ignore=VOID).ari == 1


def test_a_large_output_is_a_bigtiff(monkeypatch):
    assert encode_image(Image(ramp()), "tif").startswith(b"II*")
    monkeypatch.setattr(writing, "_CLASSIC_BYTES", 1000)
    write_image("out.tif", Image(ramp(), mask=KEPT))
    with rasterio.open("out.tif") as file, tifffile.TiffFile("out.tif") as tiff:
        assert tiff.is_bigtiff
        assert np.array_equal(file.read(1), ramp())


def test_a_file_cut_among_its_last_tags_is_refused(tmp_path):
    by_gdal(ramp())
    with rasterio.open("in.tif", "r+") as file:  # GDAL moves the tags to the end.
        file.nodata = 1.2345678
        file.descriptions = ["long enough to lie outside the directory"]
    with pytest.raises(InputError, match="truncated"):
        read_image((tmp_path / "in.tif").read_bytes()[:-5])


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("u8", 2**64 - 1, "18446744073709551615"),
        ("u8", 2**64 - 1, "1.8446744073709552e+19"),  # As a program that holds a float writes it.
        ("u8", 2**60 + 1, "1152921504606846977"),
        ("i8", -(2**63) + 2, "-9223372036854775806"),
    ],
)
def test_a_64_bit_nodata_hides_no_neighbouring_id(dtype, value, text):
    ids = np.array([[value - 1, value, 7]], dtype)
    tifffile.imwrite("tagged.tif", ids, extratags=nodata(text))
    tifffile.imwrite("beside.tif", ids)
    band = f'<PAMRasterBand band="1"><NoDataValue>{text}</NoDataValue></PAMRasterBand>'
    Path("beside.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    write_image("copy.tif", read_image("tagged.tif"))
    for name in ("tagged.tif", "beside.tif", "copy.tif"):
        assert read_image(name).nodata == value
        assert read_labels(name).tolist() == [[value - 1, None, 7]]


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_the_largest_64_bit_sample_does_not_overflow(dtype):
    largest = np.iinfo(dtype).max
    image = Image(np.array([[largest, 7]], dtype), mask=np.array([[True, False]]))
    mean = imgseg.Segmentation(image, np.array([[1, 0]], np.int32), 1).mean_image()
    assert 0 <= largest - int(mean[0, 0]) < 2048  # That is the spacing of floats there.
    write_image("masked.npy", image)
    assert np.load("masked.npy").tolist() == [[[largest, largest], [7, 0]]]
