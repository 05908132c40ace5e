"""Weighted k-means: starting centres, the exact nearest-centre search, and Lloyd's iteration."""
