# ruff: noqa
from imgseg.segmentation.pipeline import Method  # SHIM
