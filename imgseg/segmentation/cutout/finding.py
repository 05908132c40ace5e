# ruff: noqa
from imgseg.segmentation.cutout.foreground import cutout, find_object  # SHIM
