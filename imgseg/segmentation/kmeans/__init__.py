"""Weighted k-means: initialisation, nearest-centre search, Lloyd's algorithm, and pixel labels."""
