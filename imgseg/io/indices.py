"""The indices of a PNG or GIF, remembered beside its colours so that a mask keeps its numbers."""

from dataclasses import replace

import numpy as np

from imgseg.core.image import Image
from imgseg.io import png
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice


def has_indices(file: bytes) -> bool:
    if file.startswith(png.SIGNATURE):
        return png.read_header(file).colour_type == png.INDEXED
    return file.startswith(b"GIF")


def remember_indices(image: Image, numbers: Array) -> Image:
    """`image` shows the H×W `numbers` in their colours."""
    if image.bands != 3:  # A GIF of greys, which are their own numbers.
        return image
    used, places = np.unique(numbers, return_index=True)
    colours = image.samples.reshape(-1, image.channels)[places]
    entries = np.column_stack([used, colours[:, :3]]).astype(np.uint8).tobytes()
    remembered = replace(image, metadata=replace(image.metadata, indices=entries))
    if np.array_equal(as_indices(remembered), numbers):
        return remembered
    notice("the colours are kept, but not their indices, which share colours or have transparency")
    return image


def as_indices(image: Image) -> Image:
    """The numbers and their colour table, if every pixel still has a colour that stood for one."""
    if not image.metadata.indices or image.samples.shape[2] != 3 or image.samples.itemsize != 1:
        return image
    entries = np.frombuffer(image.metadata.indices, np.uint8).reshape(-1, 4)
    entries = entries[np.argsort(_keys(entries[:, 1:]))]
    known, keys = _keys(entries[:, 1:]), _keys(image.samples)
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    if not np.array_equal(known[places], keys):
        return image
    table = np.zeros((256, 3), np.uint8)
    table[entries[:, 0]] = entries[:, 1:]
    colours = tuple((red, green, blue) for red, green, blue in table.tolist())
    metadata = replace(image.metadata, indices=b"", colour_table=colours)
    return replace(image, pixels=entries[places, 0], metadata=metadata)


def _keys(colours: Array) -> Array:
    keys: Array = colours @ np.array([1, 1 << 8, 1 << 16], np.int32)
    return keys
