# ruff: noqa
from imgseg.segmentation.kmeans.initialisation import split_centres as split_start  # SHIM
from imgseg.segmentation.kmeans.initialisation import random_centres as random_start  # SHIM
from imgseg.segmentation.kmeans.initialisation import kmeans_plus_plus as plus_plus_start  # SHIM
