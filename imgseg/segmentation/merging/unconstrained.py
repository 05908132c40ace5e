# ruff: noqa
from imgseg.segmentation.merging.linkages import MAX_LEAVES as MAX_LEAVES  # SHIM
from imgseg.segmentation.merging.linkages import merge_unconstrained as merge_any  # SHIM
