# ruff: noqa
from imgseg.runtime.options import Option  # SHIM
COUNT = Option("k", int, 8, "")  # SHIM
INITS = ("split", "kmeans++", "random")  # SHIM
