# ruff: noqa
from imgseg.batch.inputs import walk  # SHIM
