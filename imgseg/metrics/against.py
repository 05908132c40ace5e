# ruff: noqa
from imgseg.metrics.families import Evaluation as Against  # SHIM
