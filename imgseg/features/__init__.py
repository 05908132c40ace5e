"""Pixels to feature arrays: colour spaces, distinct colours, scaling and distances."""
