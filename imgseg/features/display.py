# ruff: noqa
from imgseg.features.value_range import display_pixels as display_pixels  # SHIM
from imgseg.features.value_range import stretched_pixels as stretched_pixels  # SHIM
