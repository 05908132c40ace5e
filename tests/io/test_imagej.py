"""ImageJ itself reads the TIFFs that imgseg writes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from imgseg import Image, Stack, read_stack, write_image
from imgseg.core.metadata import Metadata, PixelSize
from imgseg.io.label_maps import encode_labels

JAR = Path("/usr/share/java/ij.jar")
pytestmark = pytest.mark.skipif(
    not (JAR.exists() and shutil.which("javac")),
    reason="install Debian's imagej and default-jdk-headless",
)

SIZE = PixelSize(0.5, 0.25, "µm")
CALIBRATED, PAGED = Metadata(calibration=SIZE), Metadata(calibration=SIZE, channel_pages=True)


def noise(dtype, *channels):
    lowest = 0 if dtype[0] == "u" else -100
    highest = {"1": 127, "2": 30_000}.get(dtype[1], 1_000_000)
    return np.random.default_rng(0).uniform(lowest, highest, (11, 14, *channels)).astype(dtype)


def stack(dtype, axes, *channels, metadata=CALIBRATED):
    frames = np.moveaxis(noise(dtype, *channels, 6), -1, 0)
    return Stack([Image(frame, metadata=metadata) for frame in frames], axes)


GREY_TYPES = ("u1", "u2", "i2", "u4", "i4", "f4")
PICTURES = {
    **{f"grey-{each}": Image(noise(each), metadata=CALIBRATED) for each in GREY_TYPES},
    **{f"plain-{each}": Image(noise(each)) for each in GREY_TYPES},
    **{f"channels-{each}": Image(noise(each, 2), metadata=PAGED) for each in GREY_TYPES},
    **{f"z-{each}": stack(each, [("Z", 6)]) for each in GREY_TYPES},
    **{f"rgb-{each}": Image(noise(each, 3), metadata=CALIBRATED) for each in ("u1", "u2")},
    **{f"plain-rgb-{each}": Image(noise(each, 3)) for each in ("u1", "u2")},
    **{f"rgb-z-{each}": stack(each, [("Z", 6)], 3) for each in ("u1", "u2")},
    **{f"bands-{each}": Image(noise(each, 5), metadata=CALIBRATED) for each in GREY_TYPES},
    "signed-rgb": Image(noise("i2", 3), metadata=CALIBRATED),
    "rgba-u2": Image(noise("u2", 4), alpha=True, metadata=CALIBRATED),
    "rgb-ome": stack("u2", [("Z", 2), ("T", 3)], 3, metadata=Metadata()),
    "bands-z": stack("u1", [("Z", 6)], 2),
    "tzc": stack("u2", [("T", 2), ("Z", 3)], 2, metadata=PAGED),
    "angstrom": Image(noise("u2"), metadata=Metadata(calibration=PixelSize(1.5, 1.5, "Å"))),
}
LABELS = {f"labels-{each}": noise(each) for each in ("u1", "u2", "u4")}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """By name, the pixel size and the samples, plane after plane. Java is started only once."""
    folder = tmp_path_factory.mktemp("imagej")
    for name, picture in PICTURES.items():
        write_image(folder / f"{name}.tif", picture)
    for name, labels in LABELS.items():
        (folder / f"{name}.tif").write_bytes(encode_labels(labels, "tif", CALIBRATED))
    reader = Path(__file__).with_name("ReadWithImageJ.java")
    java = ["java", "-Djava.awt.headless=true", f"-Duser.home={folder}", "-cp", JAR, reader]
    subprocess.run([*java, *folder.glob("*.tif")], check=True)

    def read(name):
        size, *samples = (folder / f"{name}.tif.txt").read_text("utf-8").splitlines()
        width, height, unit = size.split(" ", 2)
        return (float(width), float(height), unit), np.array(samples, float)

    return read


@pytest.mark.parametrize("name", PICTURES)
def test_imagej_shows_the_same_pixels_at_the_same_size(shown, name):
    picture = PICTURES[name]
    frames = picture.frames if isinstance(picture, Stack) else [picture]
    size, samples = shown(name)
    assert np.array_equal(samples, np.ravel([np.moveaxis(each.samples, 2, 0) for each in frames]))
    if calibration := frames[0].metadata.calibration:
        assert size == pytest.approx(calibration)


@pytest.mark.parametrize("name", PICTURES)
def test_imgseg_reads_the_same_files_back(tmp_path, name):
    write_image(tmp_path / "a.tif", PICTURES[name])
    assert np.array_equal(np.squeeze(read_stack(tmp_path / "a.tif")), PICTURES[name])


@pytest.mark.parametrize("name", LABELS)
def test_imagej_shows_the_same_labels(shown, name):
    size, samples = shown(name)
    assert size == SIZE
    assert np.array_equal(samples, LABELS[name].ravel())
