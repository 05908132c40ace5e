"""Silhouette, agreement with a truth, and fidelity."""
