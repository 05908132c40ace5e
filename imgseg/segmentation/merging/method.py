"""The row for merging in the table of methods."""

from typing import Any

from imgseg.features.options import named_features
from imgseg.runtime.defaults import LEAF_THRESHOLD
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Option, Values, late
from imgseg.segmentation.kmeans.method import COUNT
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES, LINKAGES
from imgseg.segmentation.method import Method, Reuse
from imgseg.segmentation.quadtree_method import BLOCK_LIMITS, THRESHOLD, check_leaves

_TREE_OPTIONS = (
    THRESHOLD._replace(default=LEAF_THRESHOLD),
    *BLOCK_LIMITS,
    Option(
        "linkage",
        str,
        None,
        f"{', '.join(LINKAGES)}.",
        "NAME",
        tuple(LINKAGES),
        shown_default="learned",
        sweepable=True,
    ),
    Option("adjacent", bool, True, "Join any two clusters, not only neighbours."),
)


def _cut(tree: Any, k: int | str, cut: float | None = None, markers: Any = None) -> Any:
    from imgseg.segmentation.merging.regions import cut_regions

    return cut_regions(tree, k, cut, markers)


def _check(values: Values) -> None:
    from imgseg.segmentation.merging.regions import check_linkage
    from imgseg.segmentation.merging.tree import check_cut

    check_leaves(values)
    check_cut(values["k"], values.get("cut"), values.get("markers"))
    if "linkage" in values:  # The default depends on the image, so it is checked with each one.
        check_linkage(values["linkage"], values["adjacent"], named_features(values))


def _choose_linkage(image: Any, values: Values) -> Values:
    from imgseg.segmentation.merging.regions import default_linkage

    linkage = values.get("linkage") or default_linkage(image)
    if linkage not in CLASSIC_LINKAGES and named_features(values):
        notice(f"the {linkage} linkage has its own features; yours apply to the silhouette only")
    return {**values, "linkage": linkage}


def _report(image: Any, tree: Any, values: Values) -> Values:
    from imgseg.segmentation.quadtree import in_sample_units

    return {"linkage": values["linkage"], "threshold": in_sample_units(values["threshold"], image)}


MERGE = Method(
    "merge",
    "regions",
    _cut,
    options=(
        COUNT._replace(default="auto"),
        Option(
            "cut", float, None, "Cut here; higher gives fewer regions.", "HEIGHT", sweepable=True
        ),
        # The flag names a file for each input, which a study reads and passes on as an array.
        Option("markers", str, None, "Grow these scribbles into their classes.", "PATH"),
    ),
    sweep={"k": ("auto",)},
    reuse=Reuse(late("imgseg.segmentation.merging.regions:dendrogram"), _TREE_OPTIONS),
    check=_check,
    adapt=_choose_linkage,
    takes_features=lambda values: values.get("linkage") in CLASSIC_LINKAGES,
    may_take_features=lambda values: "linkage" not in values,
    report=_report,
)
