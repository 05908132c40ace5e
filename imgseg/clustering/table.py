"""The table of methods. Nothing here imports NumPy, so `--help` stays quick."""

from imgseg.clustering.kmeans.method import KMEANS
from imgseg.clustering.merging.method import MERGE
from imgseg.clustering.objects.method import OBJECTS
from imgseg.clustering.quadtree_method import QTD

METHODS = {method.name: method for method in (MERGE, QTD, KMEANS, OBJECTS)}
