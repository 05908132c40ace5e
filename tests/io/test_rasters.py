"""Windows and levels, against the whole picture and against GDAL."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import zarr

import imgseg
from imgseg.core.window import Window
from imgseg.io.decoding import ReadOptions
from imgseg.io.rasters import open_raster

TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
WINDOWS = [Window(0, 0, 95, 78), Window(17, 5, 50, 41), Window(94, 77, 95, 78)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 7, "dtype": "u2"},
        {"compression": "lzw", "rowsperstrip": 7, "predictor": True},
        {"tile": (16, 32), "dtype": "f4"},
        {"tile": (32, 16), "compression": "zlib", "planarconfig": "separate"},
        {"tile": (32, 32), "compression": "jpeg"},
        {"extratags": [(274, "H", 1, 3)]},
        {"ome": True, "tile": (16, 16), "photometric": "minisblack", "metadata": {"axes": "CYX"}},
    ],
)
def test_a_window_is_that_part_of_the_whole_picture(tmp_path, photo, options):
    options, path = {"photometric": "rgb", **options}, tmp_path / "a.tif"
    pixels = photo.astype(options.pop("dtype", "u1"))
    bands_first = {"planarconfig", "ome"} & set(options)
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0) if bands_first else pixels, **options)
    raster = pickle.loads(pickle.dumps(open_raster(path, ReadOptions())))
    whole = imgseg.read_image(path).pixels
    for window in WINDOWS:
        np.testing.assert_array_equal(raster.read(window).pixels, whole[window.slices])


@pytest.fixture
def cog(cli, astronaut):
    profile = {"width": 301, "height": 203, "count": 3, "dtype": "uint8"}
    with rasterio.open("plain.tif", "w", crs=32633, transform=TRANSFORM, **profile) as file:
        file.write(np.moveaxis(astronaut[:203, :301], 2, 0))
        file.write_mask(np.indices((203, 301)).sum(axis=0) > 60)
    rasterio.shutil.copy("plain.tif", "a.tif", driver="COG", blocksize=128, overview_count=2)
    return astronaut[:203, :301]


@pytest.mark.parametrize("level", [1, 2])
def test_a_level_of_a_cog_lies_where_gdal_puts_it(cog, level):
    image = open_raster("a.tif", ReadOptions(), level).read(Window(3, 4, 60, 45))
    with rasterio.open("a.tif", overview_level=level - 1) as file:
        window = rasterio.windows.Window(3, 4, 57, 41)
        np.testing.assert_array_equal(np.moveaxis(image.pixels, 2, 0), file.read(window=window))
        np.testing.assert_array_equal(image.valid, file.read_masks(1, window=window) > 0)
        a, b, c, d, e, f = file.transform[:6]
        assert image.metadata.transform == pytest.approx((a, b, c + 3 * a, d, e, f + 4 * e))


@pytest.mark.parametrize("kind", ["ome.tif", "svs", "zarr"])
def test_the_pixel_size_follows_the_level(cli, astronaut, kind):
    levels = astronaut, astronaut[::2, ::2]
    if kind == "zarr":
        axes = [{"name": "c"}, *({"name": name, "unit": "micrometer"} for name in "yx")]
        datasets = [
            {"path": str(n), "coordinateTransformations": [{"scale": [1, size, size]}]}
            for n, size in enumerate([0.5, 1])
        ]
        attributes = {"ome": {"multiscales": [{"axes": axes, "datasets": datasets}]}}
        group = zarr.open_group("a.zarr", attributes=attributes)
        for n, level in enumerate(levels):
            group.create_array(str(n), data=np.moveaxis(level, 2, 0))
    elif kind == "svs":
        common = {"description": "Aperio Image Library\n|MPP = 0.5", "metadata": None}
        with tifffile.TiffWriter("a.svs") as tiff:
            tiff.write(levels[0], tile=(64, 64), **common)
            tiff.write(astronaut[::8, ::8], **common)  # The thumbnail.
            tiff.write(levels[1], tile=(64, 64), **common)
    else:
        with tifffile.TiffWriter("a.ome.tif") as tiff:
            sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
            tiff.write(levels[0], tile=(64, 64), subifds=1, metadata=sizes)
            tiff.write(levels[1], tile=(64, 64), subfiletype=1)
    assert cli(f"segment a.{kind} -m qtd --level 1 --no-silhouette -o b.tif").status == 0
    np.testing.assert_array_equal(imgseg.read_labels("b.tif"), imgseg.quadtree(levels[1]).labels)
    assert str(imgseg.read_image("b.tif").metadata.pixel_size) == "1 µm"
    assert "--level takes 0 (512×512), 1 (256×256)" in cli(f"segment a.{kind} --level 2").err


def damage_first_tile(path):
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[0].dataoffsets[0]
    with Path(path).open("r+b") as file:
        file.seek(start), file.write(b"\xff" * 40)


@pytest.mark.parametrize("part", ["--window 140,130,200,180", "--mask m.tif", "--mask m.geojson"])
def test_a_part_of_a_picture_over_the_limit(cli, cog, part):
    damage_first_tile("a.tif")  # It is never decoded.
    mask = np.zeros(cog.shape[:2], np.uint8)
    mask[130:180, 140:200] = 1
    imgseg.write_labels("m.tif", mask)
    imgseg.write_polygons("m.geojson", mask, image=imgseg.read_image("plain.tif"))
    ran = cli(f"segment a.tif -m qtd --max-pixels 9000 {part} --truth m.tif -o b.tif")
    assert ran.status == 0 and "cover only 140,130,200,180" in ran.err, ran.err
    with rasterio.open("b.tif") as file:
        assert file.transform == rasterio.Affine(30, 0, 504_200, 0, -30, 3_996_100)
        np.testing.assert_array_equal(file.read(1), imgseg.quadtree(cog[130:180, 140:200]).labels)


@pytest.mark.parametrize("method", ["qtd", "merge"])
@pytest.mark.parametrize("part", ["--window 140,130,200,180", "--mask m.tif"])
def test_a_part_within_the_limit_keeps_the_whole_size(cli, cog, part, method):
    damage_first_tile("a.tif")  # It lies within the mask's bounding box, and is never decoded.
    mask = np.zeros(cog.shape[:2], bool)
    mask[130:180, 140:200] = True
    mask[140:150, 5:30] = mask[20:30, 280:] = "mask" in part
    imgseg.write_labels("m.tif", mask)
    ran = cli(f"segment a.tif -m {method} --no-silhouette {part}")
    assert ran.status == 0, ran.err
    options = {"mask": mask} if "mask" in part else {"window": (140, 130, 200, 180)}
    wanted = imgseg.segment(cog, method, **options).labels
    np.testing.assert_array_equal(imgseg.read_labels("a.labels.tif"), wanted)
    shown = imgseg.read_image("a.overlay.png").valid
    assert shown[mask].all() and not shown[:120, :270].any()


def test_the_overlay_of_an_ordinary_tiff_shows_what_is_around_the_window(cli, photo):
    tifffile.imwrite("a.tif", photo, rowsperstrip=8)
    assert cli("segment a.tif -m qtd --window 20,20,40,40").status == 0
    np.testing.assert_array_equal(imgseg.read_image("a.overlay.png").pixels[:9], photo[:9])


def test_a_compressed_strip_over_the_limit_is_not_decoded(cli, photo, monkeypatch):
    monkeypatch.setattr("imgseg.io.tiff.windows._SMALL_CHUNK", 100)
    tifffile.imwrite("a.tif", photo, rowsperstrip=len(photo), compression="zlib")
    ran = cli("segment a.tif -m qtd --window 0,0,9,9 --max-pixels 900")
    assert ran.status == 1 and "save it in small tiles" in ran.err


def test_polygons_in_pixels_are_scaled_to_the_level(cli, astronaut):
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(astronaut, tile=(64, 64), subifds=1)
        tiff.write(astronaut[::4, ::4], tile=(64, 64), subfiletype=1)
    ring = [[40, 80], [200, 80], [200, 120], [40, 120], [40, 80]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    Path("m.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    assert cli("segment a.tif -m qtd --level 1 --mask m.geojson -o b.tif").status == 0
    inside = imgseg.read_labels("b.tif") > 0
    assert inside[20:30, 10:50].all() and inside.sum() == 400


@pytest.mark.parametrize("part", ["", "--window 0,0,200,200"])
def test_the_limit_applies_to_what_is_read_and_names_the_remedies(cli, cog, part):
    ran = cli(f"segment a.tif --max-pixels 9000 {part}")
    assert ran.status == 1 and "--window, --mask, --level or --tiled" in ran.err


@pytest.mark.parametrize("command", ["export -o a.csv", "compress", "score --truth a.zarr"])
def test_a_command_that_reads_no_zarr_says_so(cli, command):
    zarr.save_array("a.zarr", np.eye(4, dtype=np.uint8))
    assert cli(f"{command} a.zarr").refused(1, "a Zarr array", "use a TIFF")


@pytest.mark.parametrize("flags", ["--no-silhouette", "--tiled"])
@pytest.mark.parametrize(("fill", "left_out"), [(-9999, 4), (0, 0)])
def test_a_negative_fill_value_of_a_zarr_array_is_nodata(cli, flags, fill, left_out):
    heights = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
    heights[0] = fill
    zarr.create_array("a.zarr", data=heights, fill_value=fill)
    assert cli(f"segment a.zarr -m qtd -t 2 -o labels.tif {flags}").status == 0
    assert (tifffile.imread("labels.tif") == 0).sum() == left_out
