"""The micrographs of nuclei, and their split into training, validation and test sets."""

from typing import Literal

from imgseg.annotations.files import read_labels
from imgseg.io.read import read_image
from imgseg.runtime.arrays import Array
from scripts.data import data_folder, pngs

KINDS = ("fluorescent", "brightfield")

Part = Literal["train", "validation", "test"]


def part_of(position: int) -> Part:
    """Return the set of the micrograph at this position in order of name.

    Every fifth is for testing only. One in ten is for choosing the design and the thresholds, and
    the rest are for training.
    """
    return "test" if position % 5 == 0 else "validation" if position % 10 == 1 else "train"


def nuclei(kind: str, part: Part) -> list[tuple[Array, Array]]:
    """Return the pixels of each micrograph in one set, with the labels that people drew."""
    masks = data_folder() / "nuclei" / "masks" / kind
    return [
        (read_image(path).pixels, read_labels(masks / path.name))
        for position, path in enumerate(pngs(f"nuclei/images/{kind}"))
        if part_of(position) == part
    ]
