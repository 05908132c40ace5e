import numpy as np
import pytest
import rasterio
import tifffile
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops_table

import imgseg

PROPERTIES = {
    "label": "label",
    "area": "area",
    "x": "bbox-1",
    "y": "bbox-0",
    "centroid_x": "centroid-1",
    "centroid_y": "centroid-0",
    "perimeter": "perimeter",
    "equivalent_diameter": "equivalent_diameter_area",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
    "eccentricity": "eccentricity",
    "solidity": "solidity",
    **{f"{kind}_green": f"intensity_{kind}-1" for kind in ("mean", "std", "min", "max")},
}


def by_skimage(labels, image, **options):
    names = {name.split("-")[0] for name in PROPERTIES.values()}
    return regionprops_table(labels, image, sorted(names), **options)


def blobs(random, smoothness, shape=(60, 70)):
    field = gaussian_filter(random.normal(size=shape), smoothness)
    return np.digitize(field / field.std(), [-0.8, 0, 0.8])


@pytest.mark.parametrize("smoothness", [0, 1, 3])
@pytest.mark.parametrize("kind", ["pieces", "classes", "scattered"])
def test_values_equal_scikit_image(random, smoothness, kind):
    labels = blobs(random, smoothness, (24, 31) if smoothness == 0 else (60, 70))
    labels = labels if kind == "classes" else label(labels)
    labels = labels % 17 * 1000 if kind == "scattered" else labels
    image = random.integers(0, 65536, (*labels.shape, 3), np.uint16)
    ours, theirs = imgseg.measure(labels, image), by_skimage(labels, image)
    for column, name in PROPERTIES.items():
        assert ours[column] == pytest.approx(theirs[name], abs=1e-6), column
    assert np.array_equal(ours["x"] + ours["width"], theirs["bbox-3"])
    assert np.array_equal(ours["y"] + ours["height"], theirs["bbox-2"])
    frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    assert np.array_equal(ours["touches_border"], np.isin(ours["label"], frame))


def test_released_columns_keep_their_places(photo):
    names = "label area x y width height centroid_x centroid_y mean_red mean_green mean_blue"
    assert list(imgseg.measure(imgseg.kmeans(photo), photo))[:11] == names.split()


def test_missing_samples_are_not_measured_and_no_label_is_no_row():
    table = imgseg.measure([[1, 1, 2, -5]], np.array([[3, np.nan, np.nan, 1e9 + 0.5]]))
    assert table["area"].tolist() == [1, 2, 1]
    assert np.array_equal(table["mean_grey"], [1e9 + 0.5, 3, np.nan], equal_nan=True)
    assert {len(column) for column in imgseg.measure([[0]], [[1]]).values()} == {0}


def test_pixels_that_are_not_square(random, tmp_path):
    labels = label(blobs(random, 3))
    labels[:12, :22], labels[:11, :21] = 0, 99
    image = random.integers(0, 256, (3, *labels.shape), np.uint8)
    metadata = {"unit": "um", "axes": "CYX"}
    tifffile.imwrite(tmp_path / "a.tif", image, imagej=True, resolution=(2, 0.5), metadata=metadata)
    ours = imgseg.measure(labels, imgseg.read_image(tmp_path / "a.tif"))
    names = ["area", "axis_major_length", "axis_minor_length", "equivalent_diameter_area"]
    theirs = regionprops_table(labels, None, names, spacing=(2, 0.5))
    for column in ("area", "major_axis", "minor_axis", "equivalent_diameter"):
        assert ours[f"physical_{column}"] == pytest.approx(theirs[PROPERTIES[column]], abs=1e-6)
    assert ours["physical_perimeter"][-1] == pytest.approx(2 * (20 * 0.5 + 10 * 2))
    assert set(ours["unit"]) == {"µm"}


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:32633", rasterio.Affine(6, 8, 500_000, 8, -6, 4_100_000), 600 / 0.9996**2),
        # At 60°, a degree is 55,800 m of longitude and 111,412 m of latitude.
        ("EPSG:4326", rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 60), 6 * 5.58 * 11.1412),
    ],
)
def test_sizes_and_places_on_a_map(tmp_path, crs, transform, area):
    labels = np.zeros((8, 9), np.uint8)
    labels[2:4, 3:6] = 1
    place = {"crs": crs, "transform": transform, "width": 9, "height": 8, "count": 1}
    with rasterio.open(tmp_path / "a.tif", "w", dtype="uint8", **place) as file:
        file.write(labels, 1)
    table = imgseg.measure(labels, imgseg.read_image(tmp_path / "a.tif"))
    assert (table["unit"][0], table["physical_area"][0]) == ("m", pytest.approx(area, 1e-4))
    wanted = rasterio.transform.xy(transform, 2.5, 4)
    assert (table["map_x"][0], table["map_y"][0]) == pytest.approx(wanted, 1e-12)
