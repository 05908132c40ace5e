"""The files that a comparison can write."""

from imgseg.batch.jobs import Target
from imgseg.batch.outputs import Kind, named_target
from imgseg.runtime.defaults import FIGURE_FORMATS
from imgseg.runtime.options import Values

_KINDS = (
    Kind("csv", ("csv",), ""),
    Kind("plot", FIGURE_FORMATS, ""),
    Kind("report", ("html", "htm"), ""),
)


def comparison_targets(paths: Values) -> dict[str, Target]:
    """Those of "csv", "plot" and "report" that have a path."""
    return {
        kind.name: named_target(str(paths[kind.name]), kind) for kind in _KINDS if paths[kind.name]
    }
