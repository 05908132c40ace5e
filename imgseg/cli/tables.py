# ruff: noqa
from imgseg.cli.options import flag, flags, typed_values  # SHIM
def __getattr__(name):  # SHIM
    if name.startswith("__"): raise AttributeError(name)
    return getattr(__import__("imgseg.cli.segment_options", fromlist="_"), name)
