"""Quad-tree decomposition, k-means and merging."""
