# ruff: noqa
from imgseg.annotations.model import AnnotationRequest as Picture  # SHIM
