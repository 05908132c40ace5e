"""The quad-tree's row in the table of methods."""

from typing import Any

from imgseg.runtime.options import Option, Values, late
from imgseg.segmentation.method import Method, Reuse

THRESHOLD = Option(
    "threshold", str, "10%", "Block range, like 16 or 5%.", "T", short="-t", sweepable=True
)
BLOCK_LIMITS = (
    Option("min_block", int, 1, "Smallest block side, a power of two."),
    Option("max_block", int, None, "Largest block side, a power of two."),
)
_PERCENTAGES = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)


def check_leaves(values: Values) -> None:
    from imgseg.segmentation.quadtree import check_blocks, parse_threshold

    parse_threshold(values["threshold"])
    check_blocks(values["min_block"], values.get("max_block"))


def _report(image: Any, pyramid: Any, values: Values) -> Values:
    return {"threshold": pyramid.in_sample_units(values["threshold"])}


QTD = Method(
    "qtd",
    "blocks",
    late("imgseg.segmentation.quadtree:Pyramid.segment"),
    options=(THRESHOLD, *BLOCK_LIMITS),
    sweep={"threshold": [f"{percentage}%" for percentage in _PERCENTAGES]},
    reuse=Reuse(late("imgseg.segmentation.quadtree:Pyramid")),
    check=check_leaves,
    report=_report,
    shortcut=late("imgseg.segmentation.leaf_errors:score_leaves"),
)
