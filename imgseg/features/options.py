"""The options that choose features. Left out, they mean the decoded samples."""

from typing import Any

from imgseg.runtime.options import Option, Values

SPACES = ("rgb", "lab", "oklab")
NORMALIZATIONS = ("none", "minmax", "zscore")

FEATURES = (
    Option(
        "space",
        str,
        None,
        "rgb, lab or oklab.",
        "NAME",
        SPACES,
        shown_default="rgb",
        sweepable=True,
    ),
    Option("spatial", float, None, "Weight of position.", "W"),
    Option("texture", float, None, "Weight of local contrast.", "W"),
    Option(
        "normalize",
        str,
        None,
        "none, minmax or zscore.",
        "NAME",
        NORMALIZATIONS,
        shown_default="none",
    ),
    Option(
        "distance",
        str,
        None,
        "Also cityblock, chebyshev, minkowski:P, mahalanobis, correlation.",
        "NAME",
        shown_default="euclidean",
    ),
)


def named_features(values: Values) -> Any:
    """The features among these options."""
    return {each.name: values[each.name] for each in FEATURES if values.get(each.name) is not None}
