"""Every public function that takes an image, a label map or a mask also takes its path."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import imgseg

PIXELS = np.full((24, 32, 3), 40, np.uint8)
PIXELS[4:12, 4:12] = PIXELS[14:20, 18:28] = 220, 90, 30
LABELS = (PIXELS[..., 0] > 99) * np.uint8([1] * 16 + [2] * 16)
MARKERS = np.zeros((24, 32), np.uint8)
MARKERS[8, 8], MARKERS[0, 0] = 1, 2
ARRAYS = {"image": PIXELS, "labels": LABELS, "markers": MARKERS}


def written(write, name, content):
    write(name, content)
    return Path(name).read_bytes()


CALLS = {
    "quadtree": lambda f: imgseg.quadtree(f["image"]),
    "kmeans": lambda f: imgseg.kmeans(f["image"], 2).predict(f["image"]),
    "shared_centers": lambda f: imgseg.shared_centers([f["image"]], 2).values,
    "merge": lambda f: imgseg.merge(f["image"], markers=f["markers"], linkage="ward"),
    "segment": lambda f: imgseg.segment(f["image"], "qtd", mask=f["labels"]),
    "objects": lambda f: imgseg.objects(f["image"]),
    "cutout": lambda f: imgseg.cutout(f["image"], markers=f["markers"]),
    "matte": lambda f: imgseg.matte(f["image"], f["labels"], markers=f["markers"]),
    "overlay": lambda f: imgseg.overlay(f["image"], f["labels"]),
    "measure": lambda f: imgseg.measure(f["labels"], f["image"])["mean_red"],
    "polygons": lambda f: str(imgseg.polygons(f["labels"], image=f["image"])),
    "silhouette": lambda f: imgseg.silhouette(f["image"], f["labels"]),
    "agreement": lambda f: imgseg.agreement(f["labels"], f["markers"], where=f["labels"]),
    "class_scores": lambda f: imgseg.class_scores(f["labels"], f["markers"]).mean_iou,
    "object_scores": lambda f: imgseg.object_scores(f["labels"], f["labels"]),
    "boundary_scores": lambda f: imgseg.boundary_scores(f["labels"], f["markers"]),
    "train": lambda f: imgseg.train(f["image"], f["markers"], steps=1).predict(f["image"]),
    "palette": lambda f: imgseg.palette([f["image"], f["image"]]).colors,
    "encode_qtd": lambda f: imgseg.encode_qtd(f["image"]),
    "write_image": lambda f: written(imgseg.write_image, "out.npy", f["image"]),
    "write_labels": lambda f: written(imgseg.write_labels, "out.png", f["labels"]),
    "write_polygons": lambda f: written(imgseg.write_polygons, "out.txt", f["labels"]),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in ARRAYS.items():
        PIL.Image.fromarray(array).save(f"{name}.png")


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", CALLS)
def test_a_path_gives_what_its_array_gives(name, kind):
    paths = {role: kind(f"{role}.png") for role in ARRAYS}
    assert np.array_equal(CALLS[name](paths), CALLS[name](ARRAYS))


def test_a_binary_mask_in_a_file_is_scored_object_by_object():
    imgseg.write_labels("binary.png", LABELS > 0)
    assert imgseg.object_scores(LABELS, "binary.png").object_f1 == 1


def test_a_stack_is_copied_whole_and_otherwise_names_the_reader():
    imgseg.write_image("stack.tif", imgseg.Stack([LABELS, MARKERS]))
    imgseg.write_image("copy.tif", "stack.tif")
    assert len(imgseg.read_stack("copy.tif").frames) == 2
    assert len(imgseg.read_stack(imgseg.encode_qtd("stack.tif")).frames) == 2
    with pytest.raises(imgseg.InputError, match=r"stack.tif: .*`frame=N`.* imgseg.read_image"):
        imgseg.kmeans("stack.tif")


def test_a_missing_file_is_named():
    with pytest.raises(imgseg.InputError, match=r"gone\.png: no such file"):
        imgseg.kmeans("gone.png")


def test_a_result_knows_the_psnr_that_compare_reports():
    [row] = imgseg.compare(PIXELS, thresholds=[255], silhouette=False)
    assert imgseg.quadtree("image.png", 255).psnr == pytest.approx(row["psnr"], abs=0.01)
