"""The result in memory is the oracle for every method that runs tile by tile."""

import json
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
import zarr

import imgseg
from imgseg.batch.scenes import Scene
from imgseg.batch.tiled.grid import open_tiles
from imgseg.batch.tiled.survey import draw_sample
from imgseg.io.decoding import ReadOptions
from imgseg.io.rasters import open_raster
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import spread_evenly


@pytest.fixture
def tiled(tmp_path):
    def run(source, method, **options):
        row = imgseg.segment_tiled(source, tmp_path / "labels.tif", method, **options)
        return tifffile.imread(tmp_path / "labels.tif"), row

    return run


def assert_same(tiled, image, method, **options):
    labels, row = tiled(image, method, **options)
    whole = imgseg.segment(image, method, **options)
    np.testing.assert_array_equal(labels, whole.labels)
    assert row["segments"] == np.count_nonzero(np.unique(whole.labels))
    psnr, largest = fidelity(whole.image, whole.mean_image())
    assert row["psnr"] == (pytest.approx(psnr) if np.isfinite(psnr) else None)
    assert row["largest_error"] == pytest.approx(largest, rel=1e-6)


def patchy(random, dtype=np.uint8, bands=3):
    """Flat areas of up to several tiles, with some noisy patches, and odd sides."""
    height, width = random.integers(33, 75, 2)
    coarse = random.integers(0, 2, (3, 3, bands)) * 40 + random.integers(0, 3, (3, 3, bands))
    pixels = coarse.repeat(32, 0).repeat(32, 1)[:height, :width] + random.integers(
        0, 3, (height, width, 1)
    )
    for y, x in random.integers(0, 70, (3, 2)):
        patch = pixels[y : y + 9, x : x + 13]
        patch += random.integers(0, 60, patch.shape)
    return (
        (pixels - 50 * (np.dtype(dtype).kind != "u")) * (0.37 if np.dtype(dtype).kind == "f" else 1)
    ).astype(dtype)


def holes(random, shape):
    """A mask that leaves out the first tile, a stripe and scattered pixels."""
    mask = random.random(shape[:2]) > 0.1
    mask[:16, :19] = mask[:, 21] = False
    return mask


@pytest.mark.parametrize("seed", range(10))
def test_the_quadtree_is_that_of_the_whole_picture(tiled, seed):
    random = np.random.default_rng(seed)
    image = patchy(random, ["u1", "u2", "i2", "f4", "f8"][seed % 5], 1 + 2 * (seed % 3 > 0))
    limits = [{}, {}, {"min_block": 4}, {"max_block": 32}, {"min_block": 32}, {"max_block": 8}]
    mask = holes(random, image.shape) if seed % 2 else None
    threshold = ["10%", 4, "60%"][seed % 3]
    assert_same(tiled, image, "qtd", threshold=threshold, mask=mask, **limits[seed % 6])


def test_a_block_of_many_tiles_is_one_segment_even_if_its_first_tile_is_empty(tiled, random):
    image = np.zeros((70, 90), np.uint8)
    image[66, 3] = image[2, 80] = 9
    mask = holes(random, image.shape)
    assert_same(tiled, image, "qtd", threshold=1, mask=mask)
    assert (tiled(image, "qtd", threshold=1, mask=mask)[0][:64, :64] == mask[:64, :64]).all()


@pytest.mark.parametrize("seed", range(6))
def test_compare_gives_the_counts_and_errors_of_the_whole_picture(cli, seed):
    image = patchy(np.random.default_rng(seed), ["u1", "u2", "f4"][seed % 3])
    image[: 16 * (seed > 2), :20] = 0
    imgseg.write_image("a.tif", imgseg.Image(image, nodata=0 if seed > 2 else None))
    line = "compare a.tif -t 0,4,5%,30%,100% --no-silhouette --json"
    rows = [[*map(json.loads, cli(line + more).out.splitlines())] for more in ("", " --tiled")]
    assert len(rows[0]) == 5
    for whole, by_tiles in zip(*rows, strict=True):
        assert by_tiles["setting"] == whole["setting"]
        for key in ("threshold", "segments", "psnr", "largest_error"):
            assert by_tiles[key] == (whole[key] and pytest.approx(whole[key])), key


@pytest.mark.parametrize(
    "options", [{"k": 5}, {"k": "auto"}, {"k": 4, "space": "lab", "normalize": "zscore"}]
)
def test_kmeans_has_the_centres_of_the_whole_picture(tiled, photo, options):
    assert_same(tiled, photo[:50, :60], "kmeans", **options)


def test_kmeans_with_a_mask_alpha_or_deep_samples(tiled, photo, random):
    image = photo[:40, :50]
    mask = holes(random, image.shape)
    assert_same(tiled, image, "kmeans", k=4, mask=mask)
    assert_same(tiled, np.dstack([image, mask * np.uint8(255)]), "kmeans", k=4)
    assert_same(tiled, image * np.uint16(200), "kmeans", k=4, bands=[1, 3])


def test_kmeans_on_a_sample_is_close_to_the_whole(tiled, photo, monkeypatch):
    monkeypatch.setattr("imgseg.batch.tiled.methods._KMEANS_SAMPLE", 1000)
    image = photo[:60, :60].astype(np.float32)
    assert (tiled(image, "kmeans", k=3)[0] == imgseg.kmeans(image, 3).labels).mean() > 0.97


def test_the_sample_is_drawn_among_the_valid_pixels_however_few(photo, random):
    image, mask = photo[:60, :60], holes(random, (60, 60))
    scene = Scene.of(open_raster(imgseg.Image(image, mask=mask), ReadOptions()))
    with open_tiles(scene, None) as tiles:
        sample = draw_sample(tiles, scene, 50)
    y, x = np.argwhere(mask)[spread_evenly(mask.sum(), 50)].T
    np.testing.assert_equal(tuple(sample), (image[y, x], y, x))


def test_objects_under_a_mask_that_the_overview_misses(tiled, random, monkeypatch):
    monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 256)
    monkeypatch.setattr("imgseg.batch.tiled.overlapping._OVERVIEW_SIDE", 128)
    image = discs(random)
    mask = np.ones(image.shape, bool)
    mask[::2, ::2] = False
    assert tiled(image, "objects", mask=mask, diameter=18)[1]["segments"] == 35


@pytest.mark.parametrize("seed", range(8))
def test_components_and_the_sieve_are_joined_across_seams(tiled, seed):
    random = np.random.default_rng(seed)
    image = random.choice([0, 90, 250], (35, 41), p=[0.55, 0.35, 0.1]).astype(np.uint8)
    mask = holes(random, image.shape) if seed % 3 == 0 else None
    options = {"min_area": [1, 3, 12, 200][seed // 2], "connected": seed < 2 or seed % 2 == 1}
    assert_same(tiled, image, "kmeans", k=3, mask=mask, **options)


def test_blocks_are_sieved_and_split(tiled, random):
    image = patchy(random)
    mask = holes(random, image.shape)
    assert_same(tiled, image, "qtd", threshold=4, mask=mask, connected=True, min_area=5)


@pytest.mark.parametrize("method", ["qtd", "kmeans", "objects"])
def test_a_picture_without_a_valid_pixel(tiled, method):
    labels, row = tiled(np.full((20, 40), np.nan, np.float32), method, connected=True)
    assert not labels.any() and row["segments"] == 0


def discs(random):
    y, x = np.mgrid[:150, :200]
    image = random.normal(30, 3, y.shape)
    for top, left in np.ndindex(5, 7):
        centre = np.array([top, left]) * 30 + 6 + random.integers(0, 8, 2)
        image[np.hypot(y - centre[0], x - centre[1]) < random.integers(7, 11)] += 150
    return image.astype(np.uint8)


@pytest.mark.parametrize("options", [{}, {"drop_border": True, "min_area": 170, "max_area": 290}])
def test_no_object_is_cut_lost_or_counted_twice(tiled, random, monkeypatch, options):
    monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 64)
    image = discs(random)
    assert imgseg.segment(image, "objects", **options).n_segments > 5
    assert_same(tiled, image, "objects", **options)


def test_objects_share_the_estimates_of_a_picture_larger_than_its_overview(
    tiled, random, monkeypatch
):
    monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 128)
    monkeypatch.setattr("imgseg.batch.tiled.overlapping._OVERVIEW_SIDE", 128)
    image = discs(random)
    assert (tiled(image, "objects")[0] == imgseg.objects(image).labels).mean() > 0.999


@pytest.mark.parametrize("kind", ["classes", "objects"])
def test_a_trained_model(tiled, random, monkeypatch, kind):
    monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 128)
    image = discs(random)
    truth = 1 + (image > 100) if kind == "classes" else imgseg.objects(image).labels
    model = imgseg.train(image, truth, kind=kind, steps=20)
    wide = np.tile(image[:70], 3)
    assert model.predict(wide).labels.max() > 1
    assert_same(tiled, wide, "model", model=model)


def test_dask_and_zarr_arrays_to_zarr(tmp_path, photo):
    image, path = photo[:40, :50], tmp_path / "labels.zarr"
    stored = zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(7, 30, 1))
    for source in (dask.array.from_array(image, chunks=11), stored, tmp_path / "a.zarr"):
        imgseg.segment_tiled(source, path, window=(3, 2, 45, 39))
        np.testing.assert_array_equal(zarr.open(path)[:], imgseg.quadtree(image[2:39, 3:45]).labels)
    assert sorted(each.name for each in Path(tmp_path).iterdir()) == ["a.zarr", "labels.zarr"]
