"""Lossy and lossless compression by palette: choosing the colours, and then the indices."""
