# ruff: noqa
from imgseg.segmentation.merging.merge import merge as merge  # SHIM
from imgseg.segmentation.merging.merge import dendrogram as dendrogram  # SHIM
from imgseg.segmentation.merging.merge import default_linkage as default_linkage  # SHIM
from imgseg.segmentation.merging.merge import check_linkage as check_linkage  # SHIM
from imgseg.segmentation.merging.merge import cut_regions as cut_regions  # SHIM
