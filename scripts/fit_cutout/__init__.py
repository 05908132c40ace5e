"""Fits the models of `imgseg.cutout`."""
