# ruff: noqa
from imgseg.io.decoding import MAX_PIXELS  # noqa  # SHIM
from imgseg.io.formats import LOSSLESS_FORMATS, PALETTE_IMAGE_FORMATS  # noqa  # SHIM

LEAF_THRESHOLD = "5%"  # SHIM
