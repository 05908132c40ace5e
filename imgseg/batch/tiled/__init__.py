"""Segmenting a picture that is larger than memory, one tile at a time."""
