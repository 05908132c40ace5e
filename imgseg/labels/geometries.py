# ruff: noqa
from imgseg.labels.contours import polygons as polygons  # SHIM
from imgseg.labels.contours import find_contours as rings_of  # SHIM
from imgseg.labels.contours import to_geometries as geometries  # SHIM
