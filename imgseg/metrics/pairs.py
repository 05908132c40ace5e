# ruff: noqa
from imgseg.metrics.contingency import Ignore, Numbering, ignored_values  # SHIM
from imgseg.metrics.contingency import LabelPair as Pair  # SHIM
