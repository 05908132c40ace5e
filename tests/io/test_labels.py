import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile

from imgseg import InputError, OutputError, read_labels, write_labels
from imgseg.io.labels import VOID, read_label_map, read_mask, read_truths
from imgseg.runtime.notices import collect_notices
from scripts.scenes import draw_scene
from tests.helpers import GEOTAGS, halves, nodata, save


@pytest.mark.parametrize(
    ("highest", "mode"), [(1, "P"), (255, "P"), (256, "I;16"), (65535, "I;16"), (65536, "RGB")]
)
def test_label_maps_read_back_exactly(highest, mode, random, tmp_path):
    labels = random.integers(0, highest + 1, (9, 14))
    labels[0, 0] = highest
    for name in ("a.png", "a.tif", "a.npy"):
        write_labels(tmp_path / name, labels)
        assert np.array_equal(read_labels(tmp_path / name), labels)
    picture = PIL.Image.open(tmp_path / "a.png")
    assert picture.mode == mode
    stored = np.asarray(picture, int)
    assert np.array_equal(stored @ [1, 256, 65536] if mode == "RGB" else stored, labels)


def test_every_indexed_label_has_a_colour_of_its_own(tmp_path):
    write_labels(tmp_path / "a.png", np.arange(256).reshape(16, 16))
    assert len(PIL.Image.open(tmp_path / "a.png").convert("RGB").getcolors()) == 256


@pytest.mark.parametrize(("name", "value"), [("a.jpg", 1), ("a.png", 2**24), ("a.png", -1)])
def test_what_a_format_cannot_hold_is_refused(name, value, tmp_path):
    with pytest.raises(OutputError, match=r"\.tif"):
        write_labels(tmp_path / name, [[value]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extension", ["png", "gif", "tif", "bmp"])
def test_indices_are_the_labels_even_where_colours_repeat(extension, tmp_path):
    indices = np.array([[0, 1], [2, 255]], np.uint8)
    picture = PIL.Image.fromarray(indices)
    picture.putpalette([0, 0, 0] + [128, 0, 0] * 255)
    picture.save(tmp_path / f"voc.{extension}", optimize=False)
    assert np.array_equal(read_labels(tmp_path / f"voc.{extension}"), indices)


def test_distinct_values_are_distinct_labels(tmp_path):
    for mask in (halves(26000, 26001, np.uint16), halves(0, 255), halves(False, True, bool)):
        assert np.array_equal(read_labels(save(tmp_path / "m.png", mask)), mask)
    for mask in (halves(-5, 2**30, np.int32), halves(0, 3, np.float32)):
        tifffile.imwrite(tmp_path / "m.tif", mask)
        assert np.array_equal(read_labels(tmp_path / "m.tif"), mask)
    tifffile.imwrite(tmp_path / "m.tif", halves(0, 0.5, np.float32))
    with pytest.raises(InputError, match="whole numbers"):
        read_labels(tmp_path / "m.tif")


def test_each_colour_is_a_label(tmp_path):
    colours = [(1, 0, 0, 255), (0, 1, 0, 255), (0, 0, 0, 255), (0, 0, 0, 0), (1, 0, 0, 9)]
    labels = read_labels(save(tmp_path / "m.png", np.array([colours], np.uint8)))
    assert labels[0, :3].tolist() == [1, 256, 0]
    assert len(np.unique(labels)) == 5


def test_a_grey_mask_saved_as_rgb_keeps_its_values(tmp_path):
    path = save(tmp_path / "m.png", halves((1, 1, 1), (255, 255, 255)))
    assert np.array_equal(read_truths(path), [halves(1, 255)])


@pytest.mark.parametrize("compressed", [False, True])
def test_every_segmentation_in_a_mat_file_is_a_truth(compressed, tmp_path):
    masks = [halves(1, 2, np.uint16), halves(1, 2, np.uint16).T]
    cells = np.array([[{"Segmentation": mask, "Boundaries": mask} for mask in masks]])
    scipy.io.savemat(tmp_path / "a.mat", {"groundTruth": cells}, do_compression=compressed)
    assert np.array_equal(read_labels(tmp_path / "a.mat"), masks)
    with pytest.raises(InputError, match="`max_pixels`"):
        read_labels(tmp_path / "a.mat", max_pixels=500)


def test_only_smoothed_masks_are_warned_of(tmp_path):
    disc = (np.hypot(*(np.indices((60, 60)) - 30)) < 20) * np.uint8(255)
    with collect_notices() as notices:
        read_truths(save(tmp_path / "clean.png", disc))
        read_truths(save(tmp_path / "busy.png", draw_scene(3, shapes=29)[1].astype(np.uint8)))
    assert not notices
    with collect_notices() as notices:
        truths = read_truths(save(tmp_path / "lossy.jpg", disc))
    assert f"{len(np.unique(truths)) - 2} stray values" in notices[0]


def test_the_slivers_of_an_exact_mask_are_no_strays(images):
    with collect_notices() as notices:
        read_truths(images / "masks" / "noisy.png")
    assert notices == []


def test_a_mask_is_what_is_marked_and_present(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", np.float32([[0, 0.5, np.nan, -1]]), extratags=nodata(-1))
    picture = PIL.Image.fromarray(np.uint8([[0, 1, 2, 2]]))
    picture.putpalette([9, 9, 9, 0, 0, 0, 7, 7, 7])
    picture.save(tmp_path / "m.png", transparency=2)
    for name in ("m.tif", "m.png"):
        assert read_mask(tmp_path / name).tolist() == [[False, True, False, False]]


def test_a_label_map_comes_with_its_place(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", np.uint8([[0, 1, 9]]), extratags=GEOTAGS + nodata(9))
    labels, metadata = read_label_map(tmp_path / "m.tif")
    assert (labels.tolist(), metadata.crs.epsg) == ([[0, 1, VOID]], 32633)
