"""Choices and defaults. They stand here so that `--help` can show them without loading numba."""

MAX_PIXELS = 300_000_000

LEAF_THRESHOLD = "5%"  # Finer, since merging can join leaves but never divide one.
K = 8

COLORS = 256
LOSS = 30
EFFORT, LARGE_EFFORT, LARGE_PIXELS = 4, 3, 8_000_000  # A large picture gets less by default.
PALETTE_IMAGE_FORMATS = ("png", "gif", "webp")
FIGURE_FORMATS = ("png", "svg", "pdf")
LOSSLESS_FORMATS = ("png", "tif", "npy")
