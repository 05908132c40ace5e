"""The table of methods. Nothing here imports NumPy, so `--help` stays quick."""

from imgseg.segmentation.kmeans.method import KMEANS
from imgseg.segmentation.merging.method import MERGE
from imgseg.segmentation.objects.method import OBJECTS
from imgseg.segmentation.quadtree_method import QTD

METHODS = {method.name: method for method in (MERGE, QTD, KMEANS, OBJECTS)}
