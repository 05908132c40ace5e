# ruff: noqa
from imgseg.runtime.options import Option  # SHIM
THRESHOLD = Option("threshold", str, "10%", "")  # SHIM
def __getattr__(name):  # SHIM
    if name not in ('QTD',): raise AttributeError(name)
    return getattr(__import__("imgseg.segmentation.methods", fromlist="_"), name)
