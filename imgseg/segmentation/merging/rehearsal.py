# ruff: noqa
from imgseg.segmentation.merging.learned import precompile_stages as rehearse  # SHIM
