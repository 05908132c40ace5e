"""Scores: the silhouette, agreement with a ground truth, and the fidelity of compression."""
