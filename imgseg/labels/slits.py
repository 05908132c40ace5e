# ruff: noqa
from imgseg.labels.contours import slit_polygons as slit_polygons  # SHIM
