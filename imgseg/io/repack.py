# ruff: noqa
from imgseg.io.png.writing import repack as repack  # noqa  # fmt: skip  # SHIM
