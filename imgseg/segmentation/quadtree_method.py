# ruff: noqa
from imgseg.runtime.options import Option  # SHIM
THRESHOLD = Option("threshold", str, "10%", "")  # SHIM
