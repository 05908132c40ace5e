import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
import tifffile
import zarr
from distributed import LocalCluster

import imgseg
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import Tiles, open_tiles
from imgseg.batch.tiled.segmenting import TiledOutputs, TiledRun
from imgseg.io.decoding import ReadOptions
from imgseg.io.rasters import open_raster
from imgseg.io.tiff.windows import TiffWindows
from imgseg.segmentation.methods import plan_segmentation
from tests.helpers import files_under, read_table

TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
IN_PROCESS = {
    "processes": False,
    "dashboard_address": "127.0.0.1:0",
    "protocol": "tcp",
    "host": "127.0.0.1",
}
UNEQUAL = {"outputs", "seconds"}


@pytest.fixture
def scene(cli, photo):
    pixels = photo[:45, :58]
    profile = {"width": 58, "height": 45, "count": 3, "dtype": "uint8", "compress": "deflate"}
    tiling = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    with rasterio.open("a.tif", "w", crs=32633, transform=TRANSFORM, **profile, **tiling) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return pixels


def both(cli, line):
    """Run a command in memory and by tiles, with {} standing for the folder of its outputs."""
    runs = [
        cli(f"{line.format(*[folder] * 3)} -d {folder} --json {flag}")
        for folder, flag in (("whole", "--no-silhouette"), ("tiled", "--tiled"))
    ]
    assert [each.status for each in runs] == [0, 0], runs
    return [json.loads(each.out) for each in runs]


@pytest.mark.parametrize("method", ["qtd", "kmeans"])
def test_gdal_opens_the_label_map_in_its_place_with_overviews(cli, scene, method, monkeypatch):
    if method == "qtd":  # One step then makes two levels.
        monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 32)
        monkeypatch.setattr("imgseg.batch.tiled.outputs._STORED_SIDE", 16)
    both(cli, f"segment a.tif -m {method} --export labels,overlay,mask --numbers")
    with rasterio.open("tiled/a.mask.tif") as file:
        assert file.transform == TRANSFORM and (file.read(1) == 255).all()
    labels = imgseg.read_labels("whole/a.labels.tif")
    np.testing.assert_array_equal(imgseg.read_labels("tiled/a.labels.tif"), labels)
    with rasterio.open("tiled/a.labels.tif") as file:
        assert (file.transform, file.crs.to_epsg(), file.nodata) == (TRANSFORM, 32633, 0)
        assert (file.overviews(1), file.block_shapes) == ([2, 4], [(16, 16)])
        np.testing.assert_array_equal(file.read(1), labels)
    with rasterio.open("tiled/a.labels.tif", overview_level=1) as file:
        np.testing.assert_array_equal(file.read(1), labels[::4, ::4])
    assert Path("tiled/a.labels.tif").read_bytes()[:3] == b"II+"
    assert Path("tiled/a.overlay.png").read_bytes() == Path("whole/a.overlay.png").read_bytes()
    assert files_under("tiled") == ["a.labels.tif", "a.mask.tif", "a.overlay.png"]


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_empty_tiles_a_pixel_size_and_a_reduced_overlay(cli, photo, monkeypatch):
    monkeypatch.setattr("imgseg.batch.tiled.outputs._OVERLAY_SIDE", 32)
    mask = np.zeros(photo.shape[:2], np.uint8)
    mask[20:30, 40:60] = 1
    tifffile.imwrite("a.tif", photo), tifffile.imwrite("mask.tif", mask)
    assert cli("segment a.tif -m qtd --tiled --mask mask.tif --pixel-size 2um").status == 0
    wanted = imgseg.segment(photo, "qtd", mask=mask).labels
    np.testing.assert_array_equal(imgseg.read_labels("a.labels.tif"), wanted)
    assert str(imgseg.read_image("a.labels.tif").metadata.pixel_size) == "2 µm"
    with rasterio.open("a.labels.tif", overview_level=0) as file:
        np.testing.assert_array_equal(file.read(1), wanted[::2, ::2])
    assert imgseg.read_image("a.overlay.png").shape == (26, 32, 3)


def assert_same_values(ours, theirs):
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        if ours[key] != value:
            # A centroid is printed to two decimals, and may round either way.
            wanted = pytest.approx(float(value), 1e-5, 0.011 if "centroid" in key else 1e-6)
            assert float(ours[key]) == wanted, key


def features_of(path):
    features = json.loads(Path(path).read_text())["features"]
    return [(each["properties"], shapely.geometry.shape(each["geometry"])) for each in features]


@pytest.mark.parametrize(
    "method", ["qtd", "qtd -t 100%", "kmeans -k 3", "kmeans -k 3 --connected --mask m.png"]
)
def test_the_tables_and_outlines_are_those_of_the_whole_picture(cli, scene, method, random):
    imgseg.write_labels("m.png", random.random(scene.shape[:2]) > 0.15)
    line = f"segment a.tif -m {method} --export geojson --csv {{}}/t.csv --summary {{}}/s.csv"
    whole, tiled = both(cli, line)
    assert_same_values(
        *({key: row[key] for key in whole.keys() - UNEQUAL} for row in (tiled, whole))
    )
    for name in ("t.csv", "s.csv"):
        for rows in zip(read_table(f"tiled/{name}"), read_table(f"whole/{name}"), strict=True):
            assert_same_values(*rows)
    features = features_of("tiled/a.geojson"), features_of("whole/a.geojson")
    for (ours, polygon), (theirs, wanted) in zip(*features, strict=True):
        assert_same_values(ours, theirs)
        assert polygon.is_valid and shapely.equals_exact(polygon.simplify(0), wanted.simplify(0), 0)


def test_simplified_outlines_fit_together_across_the_seams(cli, scene):
    both(cli, "segment a.tif -m kmeans -k 3 --connected --export geojson")
    cli("segment a.tif -m kmeans -k 3 --connected --tiled --simplify 1.5 -o s.geojson")
    simple, exact = (
        [each for _, each in features_of(at)] for at in ("s.geojson", "whole/a.geojson")
    )
    assert shapely.is_valid(simple).all()
    assert shapely.area(simple).sum() == shapely.union_all(simple).area == 58 * 45 * 900
    assert shapely.hausdorff_distance(simple, exact).max() <= 1.5 * 30
    assert (
        shapely.get_num_coordinates(simple).sum() < 0.8 * shapely.get_num_coordinates(exact).sum()
    )


def test_a_label_with_too_many_vertices_has_a_feature_in_each_tile(cli, scene, monkeypatch):
    monkeypatch.setattr("imgseg.batch.tiled.tables.MAX_VERTICES", 100)
    ran = cli("segment a.tif -m kmeans -k 3 --connected --tiled --export labels,geojson")
    assert "dissolve by label" in ran.err
    labels = imgseg.read_labels("a.labels.tif")
    shapes = [(polygon, row["label"]) for row, polygon in features_of("a.geojson")]
    assert len(shapes) > labels.max()
    drawn = rasterio.features.rasterize(shapes, labels.shape, transform=TRANSFORM, dtype="int32")
    np.testing.assert_array_equal(drawn, labels)
    assert sum(row["area"] for row, _ in features_of("a.geojson")) == labels.size


def test_one_table_for_several_pictures_or_on_standard_output(cli, photo):
    tifffile.imwrite('a"\n.tif', photo[:20, :30]), tifffile.imwrite("b.tif", photo[:20, :30, 0])
    line = "segment . -m kmeans -k 3 --export none --no-silhouette --csv"
    assert cli(f"{line} whole.csv").status == cli(f"{line} tiled.csv --tiled").status == 0
    for rows in zip(read_table("tiled.csv"), read_table("whole.csv"), strict=True):
        assert_same_values(*rows)
    assert cli(f"{line} - --tiled").out == Path("tiled.csv").read_text()
    assert len(list(Path().iterdir())) == 4


@pytest.mark.parametrize("flags", ["--scores classes,objects", "--scores objects --ignore 2"])
def test_shapes_as_the_truth(cli, scene, flags):
    truth = imgseg.segment(scene, "kmeans", k=4, connected=True, min_area=9)
    imgseg.write_polygons("t.geojson", truth, image=imgseg.read_image("a.tif"))
    # Without their labels, the shapes are numbered by class, as those of other tools are.
    collection = json.loads(Path("t.geojson").read_text())
    shapes = [
        each | {"properties": {"class": each["properties"]["class"]}}
        for each in collection["features"]
    ]
    Path("t.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": collection["crs"], "features": shapes})
    )
    whole, tiled = both(cli, f"segment a.tif -m kmeans -k 3 --connected --truth t.geojson {flags}")
    for key in whole.keys() - UNEQUAL:
        assert tiled[key] == pytest.approx(whole[key]), key


@pytest.mark.parametrize(
    "flags",
    [
        "--scores classes --ignore 2",
        "--connected --min-area 5 --scores classes",
        "--connected --scores objects",
        "--connected --scores objects --ignore 2",
    ],
)
def test_the_scores_are_those_of_the_whole_picture(cli, scene, flags):
    imgseg.write_labels("truth.tif", imgseg.kmeans(scene, 4).labels)
    whole, tiled = both(cli, f"segment a.tif -m kmeans -k 3 --truth truth.tif {flags}")
    assert {"ari", "mean_iou" if "classes" in flags else "object_f1"} < set(tiled)
    for key in whole.keys() - UNEQUAL:
        assert tiled[key] == pytest.approx(whole[key]), key


@pytest.mark.parametrize("nodata", [0, None])
def test_the_tiles_that_a_sparse_file_leaves_out(cli, photo, nodata, monkeypatch):
    profile = {"width": 64, "height": 48, "count": 1, "dtype": "uint8", "transform": TRANSFORM}
    tiling = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    with rasterio.open("a.tif", "w", nodata=nodata, **profile, **tiling) as file:
        file.write(photo[:16, :16, 0].clip(1), 1, window=((16, 32), (32, 48)))
    windows, read = set(), TiffWindows.read
    monkeypatch.setattr(TiffWindows, "read", lambda *both: windows.add(both[1]) or read(*both))
    imgseg.segment_tiled("a.tif", "a.zarr")
    wanted = imgseg.quadtree("a.tif").labels
    np.testing.assert_array_equal(zarr.open("a.zarr")[:], wanted)
    stored = 12 if nodata is None else 1
    assert sum(each.width > 1 for each in windows) == len(files_under("a.zarr/c")) == stored


def damage_a_tile():
    with tifffile.TiffFile("a.tif") as tiff:
        start = tiff.pages[0].dataoffsets[6]
    with Path("a.tif").open("r+b") as file:
        file.seek(start + 5), file.write(b"\xff" * 40)


def test_a_damaged_tile_is_named_and_nothing_is_left(cli, scene):
    damage_a_tile()
    ran = cli("segment a.tif -m qtd -t 9 --tiled --csv t.csv")
    assert ran.status == 1 and "the tile at 32,16,48,32 cannot be decoded" in ran.err
    assert [each.name for each in Path().iterdir()] == ["a.tif"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("segment a.tif", "--level 0 (58×45), which is within the limit"),
        ("segment a.tif -m qtd --export mean", "does not work with --export mean"),
        ("segment a.tif -m qtd -o a.png", ".zarr"),
        ("segment a.tif -m qtd --min-area 4", "needs --connected"),
        ("segment a.tif -m kmeans --spatial 1", "--spatial does not work tile by tile"),
        ("segment a.tif -m qtd --frame all", "a range of frames"),
        ("compare a.tif -m kmeans", "only -m qtd"),
        ("compare a.tif --plot a.png", "--plot has no effect"),
    ],
)
def test_what_is_refused(cli, scene, line, words):
    ran = cli(f"{line} --tiled")
    assert ran.status == 2 and words in ran.err
    assert files_under(".") == ["a.tif"]


def test_a_failure_on_a_cluster_names_the_tile_and_leaves_nothing(cli, scene):
    damage_a_tile()
    with LocalCluster(n_workers=1, threads_per_worker=1, **IN_PROCESS) as cluster:
        ran = cli(f"segment a.tif -m qtd -t 9 --tiled --scheduler {cluster.scheduler_address}")
    assert ran.status == 1 and ran.err.count("a.tif") == 1 and "32,16,48,32" in ran.err, ran.err
    assert [each.name for each in Path().iterdir()] == ["a.tif"]


def test_a_worker_that_outlives_the_run_removes_what_it_wrote(cli, scene):
    with open_tiles(Scene.of(open_raster("a.tif", ReadOptions())), Path("b.tif"), 1) as tiles:
        store = tiles.new_store(np.uint8)

        def write_after_an_interrupt(window):
            shutil.rmtree(tiles.scratch)
            store.write(window, scene[window.slices][..., 0])

        with pytest.raises(imgseg.OutputError, match="a worker cannot see"):
            tiles.map("written", write_after_an_interrupt)
        assert not tiles.scratch.exists()


def test_the_progress_bar_counts_every_tile_of_every_step(cli, scene):
    steps = []

    @contextmanager
    def progress(total, step):
        done = []
        yield lambda: done.append(step)
        steps.append((step, total, len(done)))

    setting, _ = plan_segmentation("qtd", threshold=9)
    opened = Scene.of(open_raster("a.tif", ReadOptions()))
    TiledRun(progress=progress).segment(
        opened, setting, TiledOutputs({"labels": Path("b.tif")}, {})
    )
    assert steps == [("tiles split", 12, 12), *(("tiles encoded", n, n) for n in (12, 4, 1))]


def test_zarr_in_and_out(cli, scene):
    assert cli("segment a.tif -m kmeans --tiled -o k.zarr").status == 0
    assert cli("segment k.zarr -m qtd -t 0 --tiled -o k.zarr").status == 2
    ran = cli("segment k.zarr -m kmeans --tiled --truth k.zarr --export none --json")
    assert json.loads(ran.out)["ari"] == 1


def test_a_cluster_that_loses_a_worker_gives_the_same_labels(cli, scene):
    with LocalCluster(n_workers=2, threads_per_worker=1, **IN_PROCESS) as cluster:
        stream = Tiles.stream

        def stream_and_lose_a_worker(tiles, step, function, receive, *more):
            def receive_and_lose(index, result):
                if step == "joined" and len(cluster.workers) > 1:
                    cluster.sync(cluster.workers.popitem()[1].close)
                receive(index, result)

            stream(tiles, step, function, receive_and_lose, *more)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Tiles, "stream", stream_and_lose_a_worker)
            address = cluster.scheduler_address
            imgseg.segment_tiled("a.tif", "b.tif", "kmeans", connected=True, scheduler=address)
        assert len(cluster.scheduler.workers) == 1
    wanted = imgseg.segment(scene, "kmeans", connected=True).labels
    np.testing.assert_array_equal(imgseg.read_labels("b.tif"), wanted)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_run_leaves_nothing(tmp_path):
    tile = np.zeros((1024, 1024), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiles = (None if at else tile for at in range(1600))
        tiff.write(tiles, shape=(40960, 40960), dtype="u1", tile=tile.shape, compression="zlib")
    command = [
        sys.executable,
        "-m",
        "imgseg",
        "segment",
        tmp_path / "a.tif",
        "-m",
        "qtd",
        "--tiled",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(tmp_path.glob(".imgseg-*")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert [each.name for each in tmp_path.iterdir()] == ["a.tif"]


def test_a_zarr_output_replaces_neither_a_group_nor_the_input(cli, scene):
    image = zarr.open_group("data.zarr", mode="w").create_array("image.zarr", data=scene)
    assert cli("segment data.zarr/image.zarr -m qtd --tiled -o data.zarr").refused(1, "Zarr array")
    with pytest.raises(imgseg.OutputError, match="is an input"):
        imgseg.segment_tiled(image, "data.zarr/image.zarr")
    assert np.array_equal(zarr.open("data.zarr/image.zarr", mode="r"), scene)


@pytest.mark.parametrize("other", ["--summary ./x.csv", "--truth t.npy --confusion x.csv"])
def test_two_tables_cannot_share_a_name(cli, scene, other):
    np.save("t.npy", scene[..., 0] // 100)
    assert cli(f"segment a.tif -m kmeans --tiled --export none --csv x.csv {other}").refused(
        2, "twice"
    )


def save_square_in_pixels(path):
    square = shapely.geometry.mapping(shapely.box(20, 20, 40, 40))
    feature = {"type": "Feature", "geometry": square, "properties": {"objectType": "annotation"}}
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


@pytest.mark.parametrize("flag", ["", "--tiled"])
def test_shapes_in_pixels_follow_the_level_of_a_map(cli, scene, flag):
    with rasterio.open("a.tif", "r+") as file:
        file.build_overviews([2])
    save_square_in_pixels("q.geojson")
    assert cli(f"segment a.tif -m qtd --level 1 --mask q.geojson -o l.tif {flag}").status == 0
    rows, columns = np.nonzero(imgseg.read_labels("l.tif"))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (10, 19, 10, 19)


def test_shapes_in_pixels_are_not_laid_on_a_crop_of_a_map(cli, scene):
    save_square_in_pixels("q.geojson")
    line = "segment a.tif -m qtd --window 20,20,45,45 --max-pixels 2000 --truth q.geojson -o l.tif"
    result = cli(line)
    assert result.status == 1
    assert "must be a label map" in result.err


def test_a_frame_is_also_picked_from_a_stack_of_masks_or_truths(cli, random):
    for name, top in (("s.tif", 256), ("t.tif", 3)):
        stack = random.integers(top, size=(6, 20, 24), dtype=np.uint8)
        tifffile.imwrite(name, stack, photometric="minisblack")
    whole, tiled = both(cli, "segment s.tif -m qtd --frame 1 --mask t.tif --truth t.tif")
    assert (tiled["segments"], tiled["ari"]) == pytest.approx((whole["segments"], whole["ari"]))
