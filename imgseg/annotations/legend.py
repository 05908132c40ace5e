# ruff: noqa
from imgseg.annotations.class_map import ClassMap as Legend  # SHIM
from imgseg.annotations.class_map import ClassNames as Names  # SHIM
from imgseg.annotations.class_map import read_class_map as given_legend  # SHIM
