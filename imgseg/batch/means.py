# ruff: noqa
from imgseg.batch.tables import MATCHED_NOTE, Means  # SHIM
