# ruff: noqa
from imgseg.metrics.families import FAMILIES, POOLED, SCORES, Score  # SHIM
from imgseg.metrics.families import DEFAULT_FAMILY as ALWAYS  # SHIM
