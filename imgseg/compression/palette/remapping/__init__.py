"""Pixels to palette indices that look good and deflate well."""
