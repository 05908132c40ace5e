# ruff: noqa
from imgseg.segmentation.pipeline import Setting, options_of, POSTPROCESSING as TIDYING  # SHIM
from imgseg.segmentation.methods import check_keywords, method_named, methods_taking  # SHIM
