# ruff: noqa
from imgseg.annotations.files import draw_annotations as draw_annotations  # SHIM
