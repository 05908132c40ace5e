# ruff: noqa
SPACES = ("rgb", "lab", "oklab")  # SHIM
NORMALIZATIONS = ("none", "minmax", "zscore")  # SHIM
