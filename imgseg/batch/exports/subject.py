# ruff: noqa
from imgseg.batch.encoders import ExportContext as Subject  # SHIM
