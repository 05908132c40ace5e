"""Choices and defaults, which `--help` shows without loading NumPy."""

DITHER_PATTERNS = ("diffusion", "ordered")
PALETTE_FILE_FORMATS = ("gpl", "hex", "json", "png", "pal", "act")
