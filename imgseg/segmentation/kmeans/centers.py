# ruff: noqa
from imgseg.segmentation.kmeans.pixels import Centers as Centers  # SHIM
from imgseg.segmentation.kmeans.pixels import PointSample as Sample  # SHIM
from imgseg.segmentation.kmeans.pixels import shared_centers as shared_centers  # SHIM
from imgseg.segmentation.kmeans.pixels import sample_points as sample_of  # SHIM
from imgseg.segmentation.kmeans.pixels import fit_samples as fit_samples  # SHIM
from imgseg.segmentation.kmeans.pixels import label_pixels as label_pixels  # SHIM
