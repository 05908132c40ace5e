"""Neural networks that run on NumPy and numba: a U-Net, DINOv2, and their weights."""
