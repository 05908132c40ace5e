# ruff: noqa
from imgseg.nn.dinov2 import one_blas_thread  # SHIM
