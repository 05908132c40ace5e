import io

import numpy as np
import PIL.Image
import png
import pytest
import scipy.io
import tifffile

from imgseg import InputError, OutputError, read_labels, write_labels
from imgseg.core.label_map import VOID
from imgseg.io.label_maps import read_label_map, read_mask, read_truths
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
    for value in (0.5, 1e30):
        tifffile.imwrite(tmp_path / "m.tif", halves(0, value, np.float32))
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


@pytest.mark.parametrize(("highest", "mode"), [(255, "L"), (256, "I;16")])
def test_labels_can_be_plain_grey(highest, mode, tmp_path):
    write_labels(tmp_path / "a.png", [[0, highest]], grey=True)
    picture = PIL.Image.open(tmp_path / "a.png")
    assert (picture.mode, np.asarray(picture).tolist()) == (mode, [[0, highest]])
    with pytest.raises(OutputError, match="65,535"):
        write_labels(tmp_path / "a.png", [[65536]], grey=True)


def test_labels_must_fit_the_image_that_places_them(tmp_path):
    with pytest.raises(InputError, match="`image`"):
        write_labels(tmp_path / "a.tif", [[1, 2]], image=np.zeros((2, 1)))


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("options", [{}, {"transparent": 1}, {"interlace": True}])
def test_shallow_grey_is_not_stretched(depth, options):
    file, numbers = io.BytesIO(), [list(range(2**depth))]
    png.Writer(2**depth, 1, greyscale=True, bitdepth=depth, **options).write(file, numbers)
    assert read_labels(file.getvalue()).tolist() == numbers


@pytest.mark.parametrize("maximum", [1, 3, 100, 254, 255, 256, 1000, 65535])
def test_a_pgm_is_not_stretched(maximum):
    numbers = np.unique(np.linspace(0, maximum, 300).astype(">u2" if maximum > 255 else "u1"))
    header = f" # 5 5\n{len(numbers)} 1 {maximum}\n".encode()
    for body in (
        b"P5" + header + numbers.tobytes(),
        b"P2" + header + str(numbers.tolist())[1:-1].replace(",", "").encode(),
    ):
        assert np.array_equal(read_labels(body), [numbers])


@pytest.mark.parametrize("mode", ["L", "RGB", "LA", "RGBA", "P"])
def test_a_transparent_void_keeps_its_number(mode, tmp_path):
    mask = np.uint8([[0, 7, 15, 255]])
    picture = PIL.Image.fromarray(mask).convert(mode)
    if mode.endswith("A"):
        picture.putalpha(PIL.Image.fromarray(np.uint8([[255, 255, 255, 0]])))
    else:
        picture.info["transparency"] = (255, 255, 255) if mode == "RGB" else 255
    picture.save(tmp_path / "m.png")
    assert np.array_equal(read_truths(tmp_path / "m.png"), [mask])


def test_several_colours_can_be_void(tmp_path):
    path = save(tmp_path / "m.png", np.uint8([[(255, 0, 0), (0, 0, 9), (1, 0, 0)]]))
    assert read_truths(path, voids=[b"\xff\0\0", b"\0\0\x09"]).tolist() == [[[VOID, VOID, 1]]]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f4", "f8", bool])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (5, 7)])
def test_a_single_matrix_reads_as_scipy_wrote_it(dtype, shape, random):
    file, mask = io.BytesIO(), random.integers(0, 99, shape).astype(dtype)
    scipy.io.savemat(file, {"m": mask})
    assert np.array_equal(read_labels(file.getvalue()), mask)


def test_real_mat_files_match_scipy(data):
    paths = sorted((data / "bsds500").rglob("*.mat"))[::60]
    assert paths
    for path in paths:
        cells = scipy.io.loadmat(path)["groundTruth"].flat
        assert np.array_equal(read_labels(path), [cell["Segmentation"].item() for cell in cells])


@pytest.mark.parametrize("compressed", [False, True])
def test_no_flipped_bit_in_a_mat_file_is_worse_than_one_error(compressed):
    file, mask = io.BytesIO(), np.eye(2, dtype=np.uint16)
    cells = np.array([[{"Segmentation": mask}] * 2])
    scipy.io.savemat(file, {"groundTruth": cells}, do_compression=compressed)
    causes = []
    for bit in range(128 * 8, file.tell() * 8):
        data = bytearray(file.getvalue())
        data[bit // 8] ^= 1 << bit % 8
        try:
            assert read_labels(bytes(data)).size == 8
        except InputError as error:
            causes.append(str(error))
    assert len(causes) > 100
    assert not [cause for cause in causes if "unexpected" in cause]
