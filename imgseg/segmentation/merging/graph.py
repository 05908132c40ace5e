# ruff: noqa
from imgseg.segmentation.merging.region_graph import Merges as Merges  # SHIM
from imgseg.segmentation.merging.region_graph import EdgeBuffers as Scratch  # SHIM
from imgseg.segmentation.merging.region_graph import empty_merges as empty_merges  # SHIM
from imgseg.segmentation.merging.region_graph import join_islands as join_islands  # SHIM
from imgseg.segmentation.merging.region_graph import adjacent_pairs as adjacent_pairs  # SHIM
from imgseg.segmentation.merging.region_graph import boundary_pairs as contacts  # SHIM
from imgseg.segmentation.merging.region_graph import renumber_edges as renumber_edges  # SHIM
from imgseg.segmentation.merging.region_graph import number_clusters as number_clusters  # SHIM
