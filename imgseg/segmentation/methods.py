"""The table of segmentation methods, and `segment`, which runs any of them by name.

Each row calls the method's public function, or the two stages that the function consists of, so
that a sweep can reuse the first. The options take their defaults from that function's signature.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image, ImageLike
from imgseg.core.window import Window
from imgseg.features.points import check_features
from imgseg.features.selection import Bands
from imgseg.io.read import as_image
from imgseg.runtime.errors import OptionError, check_choice
from imgseg.runtime.notices import notice
from imgseg.runtime.options import Option, Values, count, usual_name, with_defaults
from imgseg.segmentation.kmeans.lloyd import INITS, check_kmeans_options
from imgseg.segmentation.kmeans.nearest import nearest_centres
from imgseg.segmentation.kmeans.pixels import kmeans, pixel_points, segment_points
from imgseg.segmentation.leaf_errors import score_leaves
from imgseg.segmentation.merging.dendrogram import check_cut
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES, LINKAGES
from imgseg.segmentation.merging.merge import (
    check_linkage,
    cut_regions,
    default_linkage,
    dendrogram,
    merge,
)
from imgseg.segmentation.objects.detection import POLARITIES, check_options, objects
from imgseg.segmentation.pipeline import (
    Method,
    Pipeline,
    Result,
    Scoring,
    Setting,
    explain_flat_image,
    named_features,
    options_of,
)
from imgseg.segmentation.quadtree import (
    Pyramid,
    check_blocks,
    in_sample_units,
    parse_threshold,
    quadtree,
)
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.trained.model import apply_model, read_model

# Options and hooks that two methods share.

_K = Option(
    "k",
    count,
    None,
    "Find this many regions or colours.",
    "N|auto",
    sweepable=True,
    alias="--colors",
)
_QUADTREE_OPTIONS = (
    Option(
        "threshold",
        str,
        None,
        "Split blocks whose pixels differ by more than T, like 16 or 5%.",
        "T",
        short="-t",
        sweepable=True,
    ),
    Option(
        "min_block", int, None, "Make no block smaller than N pixels a side. N is a power of two."
    ),
    Option(
        "max_block", int, None, "Make no block larger than N pixels a side. N is a power of two."
    ),
)


def _check_quadtree(values: Values) -> None:
    parse_threshold(values["threshold"])
    check_blocks(values["min_block"], values.get("max_block"))


def _chosen_k(result: Result) -> Any:
    """The number of segments that was asked for, or the number that "auto" found."""
    return result.count if result.values["k"] == "auto" else result.values["k"]


def _explain_automatic_k(result: Result) -> str | None:
    """With k="auto", return a notice if the image is flat or empty.

    With a given k, the method itself reports that it found fewer segments.
    """
    return explain_flat_image(result) if result.values["k"] == "auto" else None


# The quad-tree.

QTD = Method(
    "qtd",
    "blocks",
    Pyramid.segment,
    with_defaults(quadtree, *_QUADTREE_OPTIONS),
    sweep={"threshold": [f"{n}%" for n in (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)]},
    prepare=Pyramid,
    shortcut=score_leaves,
    check=_check_quadtree,
    report=lambda result: {
        "threshold": result.prepared.in_sample_units(result.values["threshold"])
    },
    exports=("depth",),
)

# Region merging.


def _check_merge(values: Values) -> None:
    _check_quadtree(values)
    check_cut(values["k"], values.get("cut"), values.get("markers"))
    if "linkage" in values:  # The default depends on the image, so it is checked with each one.
        check_linkage(values["linkage"], values["adjacent"], named_features(values))


def _choose_linkage(image: Image, values: Values) -> Values:
    linkage = values.get("linkage") or default_linkage(image)
    if linkage not in CLASSIC_LINKAGES and named_features(values):
        notice(f"the {linkage} linkage has its own features; yours apply to the silhouette only")
    return {**values, "linkage": linkage}


def _has_classic_linkage(values: Values) -> bool | None:
    return values["linkage"] in CLASSIC_LINKAGES if "linkage" in values else None


def _report_merge(result: Result) -> Values:
    threshold = in_sample_units(result.values["threshold"], result.image)
    return {"linkage": result.values["linkage"], "threshold": threshold, "k": _chosen_k(result)}


MERGE = Method(
    "merge",
    "regions",
    cut_regions,
    with_defaults(
        merge,
        _K,
        Option(
            "cut",
            float,
            None,
            "Cut the dendrogram at this height. A higher cut gives fewer regions.",
            "HEIGHT",
            sweepable=True,
        ),
        # The flag names a file for each input. The pipeline passes its content on as an array.
        Option(
            "markers",
            str,
            None,
            "Give each region one of the classes that are scribbled in this file.",
            "PATH",
        ),
    ),
    sweep={"k": ("auto",)},
    prepare=dendrogram,
    prepare_options=with_defaults(
        merge,
        *_QUADTREE_OPTIONS,
        Option(
            "linkage",
            str,
            None,
            f"Choose which regions merge first: {', '.join(LINKAGES)}.",
            "NAME",
            tuple(LINKAGES),
            shown_default="learned",
            sweepable=True,
        ),
        Option("adjacent", bool, None, "Let any two clusters merge, even if they do not touch."),
    ),
    check=_check_merge,
    adapt=_choose_linkage,
    takes_features=_has_classic_linkage,
    features_error='the {linkage} linkage; use a classic one, as in `linkage="ward"`',
    report=_report_merge,
    explain=_explain_automatic_k,
    exports=("depth", "dendrogram"),
)

# k-means.


def _check_kmeans(values: Values) -> None:
    check_features(named_features(values)).require_mean_centre("k-means")
    check_kmeans_options(values["k"], values["init"], values["restarts"], values["seed"])


def _inertia(result: Result) -> float:
    """Sum, over the pixels, the squared distance in feature space to the nearest centre."""
    _, points = result.prepared
    centres = result.segmentation.model.values
    if not len(centres):
        return 0.0
    residuals = centres[nearest_centres(points.values, centres)]
    residuals -= points.values
    return float(np.einsum("n,nd,nd->", points.weights, residuals, residuals))


KMEANS = Method(
    "kmeans",
    "colours",
    segment_points,
    with_defaults(
        kmeans,
        _K,
        Option(
            "init",
            str,
            None,
            "Choose the first centres by split, kmeans++ or random.",
            "NAME",
            INITS,
        ),
        Option("restarts", int, None, "Run N times and keep the best result."),
        Option("seed", int, None, "Seed the random choice of the first centres."),
    ),
    sweep={"k": (2, 3, 4, 6, 8, 12, 16)},
    prepare=pixel_points,
    check=_check_kmeans,
    takes_features=lambda values: True,
    report=lambda result: {"inertia": _inertia(result), "k": _chosen_k(result)},
    explain=_explain_automatic_k,
    by_class=True,
    shares_centers=True,
    implied_by="--colors",
)

# Objects on a background.


def _parse_diameter(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number of pixels, or auto.") from None


def _explain_objects(result: Result) -> str | None:
    if flat := explain_flat_image(result):
        return flat
    if not result.count and result.values["diameter"] == "auto":
        return (
            "no object was found; if there are some, raise `sensitivity` or give their `diameter`"
        )
    return None


OBJECTS = Method(
    "objects",
    "cells, grains or coins",
    objects,
    with_defaults(
        objects,
        Option(
            "polarity",
            str,
            None,
            "Keep only the bright objects, or only the dark ones.",
            "NAME",
            POLARITIES,
        ),
        Option(
            "diameter",
            _parse_diameter,
            None,
            "Expect a typical object to be this many pixels wide.",
            "PX|auto",
            sweepable=True,
        ),
        Option(
            "sensitivity",
            float,
            None,
            "Raise this, from 0 to 1, to find fainter objects.",
            "S",
            sweepable=True,
        ),
        Option("max_area", int, None, "Leave out objects of more than N pixels."),
        Option("drop_border", bool, None, "Leave out objects that touch the picture's edge."),
    ),
    sweep={"diameter": ("auto", 8, 16, 32, 64, 128), "sensitivity": (0, 0.25, 0.5, 0.75, 1)},
    check=check_options,
    explain=_explain_objects,
    counts_objects=lambda values: True,
)

# A model that the user trained.


def _check_model(values: Values) -> None:
    if "model" not in values:
        raise OptionError("this method needs `model`, a file that imgseg train wrote")


MODEL = Method(
    "model",
    "your own",
    apply_model,
    # The file is read once, so a Dask worker gets the model itself and needs no copy of the file.
    [Option("model", read_model, None, "Apply this model file from imgseg train.", "FILE")],
    check=_check_model,
    implied_by="--model",
    counts_objects=lambda values: values["model"].kind == "objects",
    exports=("confidence",),
)

METHODS = {method.name: method for method in (MERGE, QTD, KMEANS, OBJECTS, MODEL)}


def segment(
    image: ImageLike,
    method: str = "merge",
    *,
    bands: Bands | None = None,
    mask: ArrayLike | None = None,
    connected: bool = False,
    min_area: int = 1,
    window: Sequence[int] | None = None,
    **options: Any,
) -> Segmentation:
    """Segment by any method, as the command `imgseg segment` does.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    method : {"merge", "qtd", "kmeans", "objects", "model"}
        Finds regions, blocks, colours, objects on a background, or what a model was trained on.
        "quadtree" and "k-means" are accepted too.
    bands : list of int or str, optional
        Use only these bands, given by name or by number from 1.
    mask : path or H×W array, optional
        Segment only where this is not 0. The rest gets label 0.
    connected : bool
        Give each connected component of a class its own label.
    min_area : int
        A connected component with fewer pixels than this joins its largest neighbour. An object
        that small is dropped instead.
    window : (x0, y0, x1, y1), optional
        Segment only this rectangle, which excludes column x1 and row y1. The labels have the size
        of the whole image, with 0 outside the rectangle.
    **options
        The options of the method's own function: `merge`, `quadtree`, `kmeans` or `objects`. For
        "model", give `model`, which is a `Model` or the path of one.

    Returns
    -------
    Segmentation

    Examples
    --------
    >>> stripes = np.array([[0, 0, 9, 9, 0, 0, 9]])
    >>> segment(stripes, "kmeans", k=2, connected=True, min_area=2).labels
    array([[1, 1, 2, 2, 3, 3, 3]], dtype=int32)
    """
    setting, pipeline_of = plan_segmentation(
        method,
        bands=bands,
        mask=mask,
        connected=connected,
        min_area=min_area,
        window=window,
        **options,
    )
    return pipeline_of(image).segment(setting)


def plan_segmentation(
    method: str,
    *,
    bands: Bands | None = None,
    mask: ArrayLike | None = None,
    window: Sequence[int] | None = None,
    **options: Any,
) -> tuple[Setting, Callable[[ImageLike], Pipeline]]:
    """Check the arguments of `segment`, and return the method with its options as a `Setting`.

    The second result is a function that wraps an image in a `Pipeline`, with the given bands, mask,
    markers and window.
    """
    check_keywords(options)
    setting = Setting.of(method_named(method), options)
    setting.check()
    if unused := set(options) - set(setting.given):
        raise OptionError(f"`{min(unused)}` has no effect on {method}")
    markers, inside = options.get("markers"), None if window is None else Window.of(window)
    return setting, lambda image: Pipeline(
        as_image(image), Scoring(), bands=bands, mask=mask, markers=markers, window=inside
    )


def method_named(name: str) -> Method:
    check_choice("method", usual_name(name), METHODS)
    return METHODS[usual_name(name)]


def methods_taking(option: str) -> list[str]:
    """The names of the methods that have an option of this name."""
    return [method.name for method in METHODS.values() if method.takes(option)]


def check_keywords(keywords: Values) -> None:
    """Raise a `TypeError`, as Python would, for a keyword argument that no method has."""
    known = {option.name for method in METHODS.values() for option in options_of(method)}
    if unknown := set(keywords) - known:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
