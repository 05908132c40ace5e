import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

from imgseg import Image, InputError, OutputError, read_image
from imgseg.io.derived import for_palette
from imgseg.io.formats import FORMATS
from imgseg.io.read import recognise
from imgseg.io.write import write_image
from imgseg.runtime.notices import collect_notices

WRITABLE = [name for name, row in FORMATS.items() if row.encode]


@pytest.mark.parametrize("name", WRITABLE)
def test_what_is_written_is_recognised_and_reads_back(name, photo, tmp_path):
    write_image(path := tmp_path / f"a.{FORMATS[name].extensions[-1].upper()}", photo)
    with path.open("rb") as file:
        assert recognise(file) is FORMATS[name]
    assert np.abs(read_image(path).pixels - photo.astype(int)).mean() <= (name == "jpg") * 4


@pytest.mark.parametrize("name", ["png", "tif", "webp", "npy"])
def test_masked_pixels_stay_left_out(name, photo, tmp_path):
    keep = photo[..., 0] > 99
    write_image(tmp_path / f"a.{name}", Image(photo).within(keep))
    assert np.array_equal(read_image(tmp_path / f"a.{name}").valid, keep)


def test_a_pillow_image_is_written_with_its_resolution(photo, tmp_path):
    picture = PIL.Image.fromarray(photo)
    picture.info["dpi"] = (300, 150)
    for name in ("a.png", "a.jpg", "a.tif"):
        write_image(tmp_path / name, picture)
        assert read_image(tmp_path / name).metadata.dpi == pytest.approx((300, 150), abs=0.1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.gif", "a"])
def test_what_cannot_be_written_leaves_no_file(name, tmp_path):
    with pytest.raises(OutputError, match=r"\.tif"):
        write_image(tmp_path / name, np.zeros((2, 2), np.float32))
    assert not list(tmp_path.iterdir())


def test_a_mask_must_fit_its_image():
    with pytest.raises(InputError, match="`mask`"):
        Image(np.zeros((2, 2)), mask=np.ones((2, 3), bool))


def test_the_table_imports_no_more_than_it_must():
    script = "import sys, imgseg.io.formats; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "imgseg.io.formats" in modules
    assert not modules & {"tifffile", "pyproj", "scipy", "numba", "imgseg.compression"}


def test_a_palette_file_names_a_format_that_compress_can_write(images):
    with collect_notices() as notices:
        for_palette(read_image(images / "terrain.tif"), "png")
    assert notices == ["dropped from this .png, but kept by .qtd: georeferencing"]
