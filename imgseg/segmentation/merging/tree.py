# ruff: noqa
from imgseg.segmentation.merging.dendrogram import Dendrogram as Dendrogram  # SHIM
from imgseg.segmentation.merging.dendrogram import count_flat_zones as count_patches  # SHIM
from imgseg.segmentation.merging.dendrogram import check_cut as check_cut  # SHIM
