# ruff: noqa
from imgseg.segmentation.objects.detection import objects  # SHIM
