"""Fitting the network that finds objects: python -m scripts.fit_objects."""
