"""The files that `segment` can write, each from a study's result."""

import io
from dataclasses import replace

import numpy as np
import PIL.Image

from imgseg.clustering.segmentation import Segmentation
from imgseg.features.display import display_pixels
from imgseg.features.segments import segment_geometry
from imgseg.io import png
from imgseg.io.image import Image, Metadata
from imgseg.io.indexed import encode_indexed, save_with_pillow
from imgseg.io.labels import MAX_PNG_LABEL, encode_labels
from imgseg.io.write import encode_image, natural_format
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import spans
from imgseg.views.pictures import heat_colours, overlay
from imgseg.workflows.jobs import Target
from imgseg.workflows.study import Result, Setting, Study

_DEPTH_COLOURS = 8  # Blocks of 128 pixels and more are the darkest.
_CSV_ROWS_AT_ONCE = 1 << 15


def export(
    kind: str, target: Target, study: Study, setting: Setting, result: Result
) -> tuple[Target, bytes]:
    """The file's content, and its target: a derived PNG becomes a TIFF if it has to."""
    image = study.image
    if kind == "depth":
        return target, _depth(study.leaf_levels(setting), image, target.file_format)
    segmentation = result.segmentation()
    if kind == "labels":
        if segmentation.n_segments > MAX_PNG_LABEL or image.metadata.geotags:
            target = target.as_tiff()
        return target, encode_labels(segmentation.labels, target.file_format, image.metadata)
    if kind == "mean":
        mean = replace(image, pixels=segmentation.mean_image())
        target = target.as_tiff() if natural_format(mean) == "tif" else target
        return target, encode_image(mean, target.file_format)
    if kind == "overlay":
        return target, _overlay(image, segmentation.labels, target.file_format)
    if kind == "regions":
        return target, _regions(image, segmentation)
    from imgseg.views.plots import plot_dendrogram  # matplotlib is slow to import.

    return target, plot_dendrogram(image, study.tree(setting), result.row, target.file_format)


def _overlay(image: Image, labels: Array, file_format: str) -> bytes:
    pixels = overlay(display_pixels(image), labels)
    metadata = image.metadata if image.bands == 3 else replace(image.metadata, icc_profile=None)
    if file_format == "jpg":
        picture = PIL.Image.fromarray(pixels).convert("RGB")
        profile = metadata.icc_profile
        return save_with_pillow(picture, "jpg", quality=92, subsampling=0, icc_profile=profile)
    if file_format != "tif":
        metadata = replace(metadata, geotags=())
    return encode_image(Image(pixels, pixels.shape[2] == 4, metadata=metadata), file_format)


def _depth(levels: Array, image: Image, file_format: str) -> bytes:
    """A PNG shows small blocks bright. The other formats hold each block's side in pixels."""
    numbers = (levels + 1).repeat(2, axis=0).repeat(2, axis=1)[: image.height, : image.width]
    if image.valid is not None:
        numbers = numbers * image.valid
    if file_format != "png":
        return encode_labels(np.int32(1) << numbers >> 1, file_format, image.metadata)
    colours = np.zeros((256, 3), np.uint8)
    colours[1 : _DEPTH_COLOURS + 1] = heat_colours(_DEPTH_COLOURS)[::-1]
    metadata = Metadata(dpi=image.metadata.dpi)
    return encode_indexed(numbers, colours, metadata, "png", png.QUICK_LEVEL)


def _regions(image: Image, segmentation: Segmentation) -> bytes:
    colours = {1: ["grey"], 3: ["red", "green", "blue"]}.get(image.bands)
    names = (colours or [f"band{n}" for n in range(1, image.bands + 1)]) + ["alpha"] * image.alpha
    headings = ["label", "area", "x", "y", "width", "height", "centroid_x", "centroid_y"]
    line = ",".join(["%d"] * 6 + ["%.2f"] * 2 + ["%.7g"] * image.channels) + "\n"
    count = segmentation.n_segments
    table = [
        np.arange(1, count + 1),
        segment_geometry(segmentation.labels, count),
        segmentation.centers,
    ]
    file = io.BytesIO()
    file.write((",".join(headings + [f"mean_{name}" for name in names]) + "\n").encode())
    for rows in spans(count, _CSV_ROWS_AT_ONCE):
        values = np.column_stack([columns[rows] for columns in table])
        file.write((line * len(values) % tuple(values.ravel().tolist())).encode())
    return file.getvalue()
