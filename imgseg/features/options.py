# ruff: noqa
SPACES = ("rgb", "lab", "oklab")  # SHIM
NORMALIZATIONS = ("none", "minmax", "zscore")  # SHIM
def __getattr__(name):  # SHIM
    if name not in ('FEATURES', 'named_features'): raise AttributeError(name)
    return getattr(__import__("imgseg.segmentation.pipeline", fromlist="_"), name)
