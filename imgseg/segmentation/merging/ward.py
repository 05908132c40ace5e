# ruff: noqa
from imgseg.segmentation.merging.region_graph import Area as Area  # SHIM
from imgseg.segmentation.merging.region_graph import ward_weight as ward_weight  # SHIM
from imgseg.segmentation.merging.region_graph import inline_ward_weight as inline_ward_weight  # SHIM
