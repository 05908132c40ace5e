# ruff: noqa
from imgseg.segmentation.merging.linkages import merge_adjacent as merge_adjacent  # SHIM
