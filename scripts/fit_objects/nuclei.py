"""The micrographs of nuclei, and the rule that splits them."""

from typing import Literal

from imgseg.io.labels import read_labels
from imgseg.io.read import read_image
from imgseg.runtime.arrays import Array
from scripts.data import data_folder, pngs

KINDS = ("fluorescent", "brightfield")

Part = Literal["fit", "choose", "test"]


def part_of(position: int) -> Part:
    """In order of name, every fifth is only ever measured, and one in ten settles the design."""
    return "test" if position % 5 == 0 else "choose" if position % 10 == 1 else "fit"


def nuclei(kind: str, part: Part) -> list[tuple[Array, Array]]:
    """Pixels, with the labels that people drew."""
    masks = data_folder() / "nuclei" / "masks" / kind
    return [
        (read_image(path).pixels, read_labels(masks / path.name))
        for position, path in enumerate(pngs(f"nuclei/images/{kind}"))
        if part_of(position) == part
    ]
