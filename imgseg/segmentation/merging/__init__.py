"""Agglomerative merging of quad-tree leaves, and the dendrogram that records it."""
