# ruff: noqa
from imgseg.batch.class_maps import class_map_of_run as legend_of_run  # SHIM
