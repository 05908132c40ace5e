"""Choices and defaults. They stand here so that `--help` can show them without loading numba."""

from imgseg.io.decoding import MAX_PIXELS  # noqa  # SHIM
from imgseg.io.formats import LOSSLESS_FORMATS, PALETTE_IMAGE_FORMATS  # noqa  # SHIM

LEAF_THRESHOLD = "5%"  # Finer, since merging can join leaves but never divide one.
K = 8

COLORS = 256
LOSS = 30
EFFORT, LARGE_EFFORT, LARGE_PIXELS = 4, 3, 8_000_000  # A large picture gets less by default.
