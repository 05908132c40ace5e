# ruff: noqa
from imgseg.annotations.files import write_polygons as write_polygons  # SHIM
