# ruff: noqa
from imgseg.segmentation.methods import segment  # SHIM
