# ruff: noqa
from imgseg.segmentation.kmeans.pixels import AUTO_KS as AUTO_KS  # SHIM
from imgseg.segmentation.kmeans.pixels import fit_centres as fit_centres  # SHIM
