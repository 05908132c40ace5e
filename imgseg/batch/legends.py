# ruff: noqa
from imgseg.batch.reading import class_map_of_run as legend_of_run  # SHIM
