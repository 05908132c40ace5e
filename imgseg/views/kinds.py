"""The files that a comparison can write."""

from imgseg.runtime.defaults import FIGURE_FORMATS
from imgseg.workflows.outputs import Kind

COMPARISON_KINDS = {
    "csv": Kind("csv", ("csv",), ""),
    "plot": Kind("plot", FIGURE_FORMATS, ""),
    "report": Kind("report", ("html", "htm"), ""),
}
