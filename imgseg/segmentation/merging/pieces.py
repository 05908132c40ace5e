# ruff: noqa
from imgseg.segmentation.merging.outlines import split_into_components as find_pieces  # SHIM
from imgseg.segmentation.merging.outlines import split_leaves as divide_leaves  # SHIM
from imgseg.segmentation.merging.outlines import transfer_merges as carry_merges  # SHIM
