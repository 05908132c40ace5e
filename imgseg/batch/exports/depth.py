"""The size of the quad-tree's block at every pixel."""

import numpy as np

from imgseg.batch.exports.subject import Subject
from imgseg.core.image import Metadata
from imgseg.io import png
from imgseg.io.indexed import encode_indexed
from imgseg.io.labels import encode_labels
from imgseg.labels.pictures import heat_colours
from imgseg.segmentation.quadtree import Pyramid

_DEPTH_COLOURS = 8  # Blocks of 128 pixels and more are the darkest.


def encode(subject: Subject, file_format: str) -> bytes:
    """A PNG shows small blocks bright. The other formats hold each block's side in pixels."""
    assert subject.study and subject.result
    image, values = subject.study.image, subject.result.plan.values
    limits = values["threshold"], values["min_block"], values.get("max_block")
    levels = Pyramid(image).leaf_levels(*limits)
    numbers = (levels + 1).repeat(2, axis=0).repeat(2, axis=1)[: image.height, : image.width]
    if image.valid is not None:
        numbers = numbers * image.valid
    if file_format != "png":
        return encode_labels(np.int32(1) << numbers >> 1, file_format, image.metadata)
    colours = np.zeros((256, 3), np.uint8)
    colours[1 : _DEPTH_COLOURS + 1] = heat_colours(_DEPTH_COLOURS)[::-1]
    metadata = Metadata(dpi=image.metadata.dpi)
    return encode_indexed(numbers, colours, metadata, "png", png.QUICK_LEVEL)
