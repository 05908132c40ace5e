# ruff: noqa
from imgseg.segmentation.cutout.hints import Window, bounding_box as bounds, resized  # SHIM
