# ruff: noqa
from imgseg.nn.dinov2 import FILE, FOLDER_VARIABLE, MODEL, _load, load_transformer  # SHIM
