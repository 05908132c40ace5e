# ruff: noqa
from imgseg.metrics.contingency import label_indices as small_numbers  # SHIM
