import pkgutil
import tomllib
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray
import zarr

from imgseg import OptionError, decode_qtd
from imgseg.compression.qtd.zarr_codec import QtdCodec


@pytest.fixture(autouse=True)
def registered():
    """As installing does. The environment may be older than this checkout's entry point."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    for name, target in project["entry-points"]["zarr.codecs"].items():
        zarr.registry.register_codec(name, pkgutil.resolve_name(target))


def create(path, max_error, **options):
    serializer = {"name": "imgseg.qtd", "configuration": {"max_error": max_error}}
    return zarr.create_array(path, serializer=serializer, compressors=None, **options)


def test_dask_writes_and_reads_an_array_of_several_chunks(tmp_path, random):
    field = random.normal(size=(5, 70, 50)).cumsum(axis=1).astype("f4")
    field[2, :9] = np.nan
    chunks = (2, 32, 32)
    stored = create(tmp_path, 0.05, shape=field.shape, dtype="f4", chunks=chunks, fill_value=np.nan)
    dask.array.from_array(field, chunks).store(stored, lock=False)
    opened = zarr.open_array(tmp_path)
    assert opened.serializer == QtdCodec(0.05)
    restored = dask.array.from_array(opened, chunks).compute()
    assert np.array_equal(np.isnan(restored), np.isnan(field))
    assert 0.04 < np.nanmax(np.abs(restored - field)) <= 0.05
    assert np.array_equal(decode_qtd(tmp_path / "c/0/0/0", frame=1), restored[1, :32, :32])
    assert sum(path.stat().st_size for path in tmp_path.glob("c/*/*/*")) < field.nbytes / 4


def through_xarray(path, heights, max_error, **encoding):
    qtd = {"name": "imgseg.qtd", "configuration": {"max_error": max_error}}
    encoding |= {"serializer": qtd, "compressors": None, "chunks": (16, 16)}
    dataset = xarray.Dataset({"height": (("y", "x"), heights)})
    dataset.to_zarr(path, encoding={"height": encoding}, consolidated=False)
    restored = xarray.open_zarr(path, consolidated=False, chunks=None)["height"].to_numpy()
    assert np.array_equal(np.isnan(restored), np.isnan(heights))
    assert 0 < np.nanmax(np.abs(restored - heights)) <= max_error


@pytest.mark.parametrize(
    ("dtype", "fill", "max_error"),
    [
        ("f8", -9999, 0.01),
        ("f4", -999.9, 0.01),
        ("f4", 1e20, 2),
        ("f4", 9.96921e36, 0.01),
        ("i2", -9999, 3),
        ("u2", 65535, 3),
        ("u1", 255, 3),
    ],
)
def test_xarrays_gaps_come_back_though_the_codec_cannot_see_their_value(
    tmp_path, random, dtype, fill, max_error
):
    heights = random.uniform(20, 100, (70, 50))
    heights = heights.astype(dtype).astype(float)
    heights[np.arange(50) < random.integers(17, 40, (70, 1))] = np.nan  # A ragged coast.
    heights[20, 3], heights[40, 3:6], heights[5, 45] = 31, (40, 41, 77), np.nan  # Islands, a lake.
    through_xarray(tmp_path, heights, max_error, dtype=dtype, _FillValue=fill)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("fill", [0, -1])
def test_a_fill_value_among_the_data_is_exact_and_nothing_becomes_it(tmp_path, random, dtype, fill):
    heights = random.integers(-30, 30, (40, 40)).astype(float)
    heights[heights == fill] = np.nan
    through_xarray(tmp_path, heights, 4, dtype=dtype, _FillValue=fill, fill_value=fill)


@pytest.mark.parametrize("shape", [(), (9,), (7, 9), (7, 9, 4), (2, 3, 7, 9)])
@pytest.mark.parametrize("dtype", ["u1", ">i4", "f8"])
def test_any_shape_is_lossless_at_0(shape, dtype, random):
    samples = np.asarray(random.uniform(1, 255, shape)).astype(dtype)
    stored = create({}, 0, shape=shape, dtype=dtype)
    stored[...] = samples
    assert np.array_equal(stored[...], samples)


def test_what_cannot_be_stored_is_refused_at_once():
    with pytest.raises(OptionError, match="not int64"):
        create({}, 0, shape=(4, 4), dtype="i8")
    with pytest.raises(OptionError, match="max_error"):
        QtdCodec("1%")
